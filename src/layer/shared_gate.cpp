#include "layer/shared_gate.h"

#include "kernels/scalar.h"

namespace switchyard {

SharedGate::SharedGate(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer)
    : backend_(exec.backend),
      weights_(exec, spec, layer,
               matrix_parameter(spec, "shared_gate", Purpose::shared_gate, spec.shape.d_model, 1)) {
}

void SharedGate::forward(kernels::Matrix x, std::span<float> weight) {
  weights_.multiply(x, logits_.shape(x.rows, 1, kernels::Dtype::fp32));
  on_host_.resize(x.rows);
  backend_.download(logits_.view(), on_host_.data());
  for (std::int64_t row = 0; row < x.rows; ++row) weight[row] *= kernels::sigmoid(on_host_[row]);
}

void SharedGate::backward(kernels::Matrix x, std::span<const float> weight,
                          std::span<float> grad_weight, kernels::Matrix grad_x, Workspace& work) {
  // Padding has a weight of 0, and so no gradient.
  for (std::int64_t row = 0; row < x.rows; ++row)
    grad_weight[row] *= weight[row] * (1 - weight[row]);
  backend_.upload(grad_weight.data(), logits_.view());
  weights_.sum_gradient(x, logits_.view(), work.token_bounds);
  const kernels::Matrix through = work.tokens.shape_like(grad_x);
  weights_.multiply_transposed(logits_.view(), through);
  backend_.add(grad_x, through, grad_x);
}

}  // namespace switchyard
