#pragma once

#include <span>

#include "layer/weight_set.h"

namespace switchyard {

/// The rows that experts work on: those of each hosted expert's leaves, one after another.
struct ExpertBatch {
  kernels::Matrix rows;
  WeightSet::Bounds bounds;
  std::span<const float> weight = {};  ///< scales each row's output; none means ones
  kernels::Matrix dropout = {};        ///< scales each hidden unit, if it has rows
};

/// Feed-forward networks of one shape.
class Experts {
 public:
  /// Collective.
  Experts(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
          const FeedForwardParameters& parameters, const Hosted& hosted);

  /// `pre` is kept for `backward`; `scratch` is not.
  void forward(const ExpertBatch& batch, kernels::Tensor& pre, kernels::Tensor& scratch,
               kernels::Matrix out);
  /// Turns `grad`, in place, from the outputs' gradient into the rows'. Uses up `pre`.
  void backward(const ExpertBatch& batch, kernels::Matrix pre, kernels::Tensor& scratch,
                kernels::Matrix grad, std::span<float> grad_weight);

  [[nodiscard]] WeightSet& in() { return in_; }
  [[nodiscard]] WeightSet& out() { return out_; }

 private:
  void drop(const ExpertBatch& batch, kernels::Matrix hidden);

  kernels::Backend& backend_;
  kernels::Activation activation_;
  WeightSet in_, out_;
};

}  // namespace switchyard
