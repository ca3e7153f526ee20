#pragma once

#include "layer/weight_set.h"
#include "layer/workspace.h"

namespace switchyard {

/// RMSNorm with a learnt weight.
class Norm {
 public:
  /// Collective.
  Norm(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
       std::string_view name)
      : backend_(exec.backend),
        weight_(exec, spec, layer, norm_parameter(spec, name)),
        epsilon_(spec.norm_epsilon) {}

  void forward(kernels::Matrix x, kernels::Matrix out) { backend_.rms_norm(x, operands(), out); }

  /// Adds the gradient of `x` to `grad`. Uses up `work.tokens`.
  void backward(kernels::Matrix x, kernels::Matrix grad_out, kernels::Matrix grad,
                Workspace& work) {
    const kernels::Matrix terms = work.tokens.shape(x.rows, x.columns, kernels::Dtype::fp32);
    backend_.rms_norm_backward(x, operands(), grad_out, grad, terms);
    weight_.sum_gradient(work.ones.view(), terms, work.token_bounds);
  }

  [[nodiscard]] kernels::Norming operands() const { return {weight_.master(), epsilon_}; }
  [[nodiscard]] WeightSet& norm_weight() { return weight_; }

 private:
  kernels::Backend& backend_;
  WeightSet weight_;
  float epsilon_;
};

}  // namespace switchyard
