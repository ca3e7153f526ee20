#pragma once

#include <array>

#include "kernels/tensor.h"
#include "layer/execution_context.h"
#include "layer/spec.h"

namespace switchyard {

/// Dropout at one place outside the experts. It does nothing outside training.
class Dropout {
 public:
  using Scratch = std::array<kernels::Tensor, 2>;

  /// `place` tells it from all others of the model.
  Dropout(const ExecutionContext& exec, const LayerSpec& spec, std::int64_t place);

  /// The factors, 0 or 1 / (1 − rate), of this rank's tokens. They have no rows if it does nothing.
  kernels::Matrix draw(Pass pass, bool training, std::int64_t columns);
  [[nodiscard]] kernels::Matrix factors() const { return factors_.view(); }

  /// Multiplies rows, or their gradients, in place by the factors.
  void apply(kernels::Matrix rows);
  /// The same for what a residual branch has added to `x` to make `out`.
  void apply_to_branch(kernels::Matrix x, kernels::Matrix out, Scratch& scratch);
  /// `backward` turns `grad`, in place, into the input's gradient as it would be without dropout.
  template <class Backward>
  void branch_backward(kernels::Matrix grad, Scratch& scratch, const Backward& backward) {
    if (factors().rows == 0) return backward();
    // With factors m, the input has g + Jᵀ(m·g), and `backward` makes m·g + Jᵀ(m·g) of m·g.
    const kernels::Matrix rest = scaled(grad, 1, scratch[0]);
    apply(grad);
    exec_.backend.add(rest, scaled(grad, -1, scratch[1]), rest);
    backward();
    exec_.backend.add(grad, rest, grad);
  }

 private:
  kernels::Matrix scaled(kernels::Matrix rows, float factor, kernels::Tensor& out);

  const ExecutionContext& exec_;
  LayerSpec spec_;
  std::int64_t place_;
  kernels::Tensor factors_;
};

}  // namespace switchyard
