#pragma once

#include "layer/workspace.h"

namespace switchyard {

/// The projections of a latent MoE (LatentMoE, Nemotron 3): tokens go to their routed experts, and
/// come back, narrower than the model.
class LatentProjections {
 public:
  /// Collective.
  LatentProjections(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
                    Workspace& work);

  /// What is dispatched.
  [[nodiscard]] kernels::Matrix narrow(kernels::Matrix x);
  /// Where the experts' outputs are combined.
  [[nodiscard]] kernels::Matrix combined() { return combined_.shape_like(work_.latent.view()); }
  void widen(kernels::Matrix out) { up_.multiply(combined_.view(), out); }

  /// The gradient of `combined`. The caller turns it, in place, into that of `narrow`'s result.
  [[nodiscard]] kernels::Matrix widen_backward(kernels::Matrix grad);
  void narrow_backward(kernels::Matrix x, kernels::Matrix grad_x);

  [[nodiscard]] WeightSet& down() { return down_; }
  [[nodiscard]] WeightSet& up() { return up_; }

 private:
  Workspace& work_;
  WeightSet down_, up_;
  kernels::Tensor& combined_;
};

}  // namespace switchyard
