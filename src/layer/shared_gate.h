#pragma once

#include "layer/workspace.h"

namespace switchyard {

/// Qwen2's gate on its shared experts: their output is weighted by sigmoid(x·w).
class SharedGate {
 public:
  /// Collective.
  SharedGate(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer);

  /// Multiplies each row's `weight` by its gate.
  void forward(kernels::Matrix x, std::span<float> weight);
  /// From the gradients of those weights, which it uses up. Adds to `grad_x`, and uses up
  /// `work.tokens`.
  void backward(kernels::Matrix x, std::span<const float> weight, std::span<float> grad_weight,
                kernels::Matrix grad_x, Workspace& work);

  [[nodiscard]] WeightSet& weights() { return weights_; }

 private:
  kernels::Backend& backend_;
  WeightSet weights_;
  kernels::Tensor logits_{backend_};
  std::vector<float> on_host_;
};

}  // namespace switchyard
