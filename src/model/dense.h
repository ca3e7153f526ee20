#pragma once

#include "layer/experts.h"
#include "layer/norm.h"
#include "model/dropout.h"

namespace switchyard {

/// x + FeedForward(RMSNorm(x)), in a block without experts.
class Dense {
 public:
  /// Collective. `number` counts the dense layers.
  Dense(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t number,
        Workspace& workspace, std::int64_t dropout_place);

  void forward(Pass pass, bool training, kernels::Matrix x, kernels::Matrix out);
  /// Turns `grad`, in place, from the gradient of `out` into that of `x`.
  void backward(kernels::Matrix x, kernels::Matrix grad);

  [[nodiscard]] std::vector<WeightSet*> weights() {
    return {&norm_.norm_weight(), &network_.in(), &network_.out()};
  }

 private:
  kernels::Backend& backend_;
  Workspace& work_;
  Norm norm_;
  Experts network_;
  Dropout dropout_;  ///< of the hidden layer
  kernels::Tensor &normed_ = work_.kept("normed"), &pre_ = work_.kept("pre");
};

}  // namespace switchyard
