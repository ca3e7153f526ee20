#pragma once

#include "layer/workspace.h"

namespace switchyard {

/// A learnt row that is added to a GEMM's output. It starts at 0.
class Bias {
 public:
  /// Collective.
  Bias(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
       std::string_view name, std::int64_t width)
      : backend_(exec.backend),
        weights_(exec, spec, layer, {name, {}, {1, width}, 0, Parameter::Use::lookup}) {}

  /// Uses up `work.tokens`.
  void add_to(kernels::Matrix rows, Workspace& work) {
    first_row_.resize(rows.rows);
    const kernels::Matrix copies = work.tokens.shape(rows.rows, rows.columns, kernels::Dtype::fp32);
    backend_.gather_rows(weights_.master(), first_row_, copies);
    backend_.add(rows, copies, rows);
  }
  void backward(kernels::Matrix grad, Workspace& work) {
    weights_.sum_gradient(work.ones.view(), grad, work.token_bounds);
  }

  [[nodiscard]] WeightSet& weights() { return weights_; }

 private:
  kernels::Backend& backend_;
  WeightSet weights_;
  std::vector<std::int32_t> first_row_;  ///< zeros
};

}  // namespace switchyard
