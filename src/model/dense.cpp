#include "model/dense.h"

namespace switchyard {
namespace {

FeedForwardParameters dense_parameters(const LayerSpec& layer) {
  const std::int32_t d_ff = layer.shape.d_ff;
  return {matrix_parameter(layer, "dense_w_in", Purpose::dense_in, layer.shape.d_model,
                           d_ff * inputs_of(layer.shape.activation)),
          matrix_parameter(layer, "dense_w_out", Purpose::dense_out, d_ff, layer.shape.d_model)};
}

}  // namespace

Dense::Dense(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t number,
             Workspace& workspace, std::int64_t dropout_place)
    : backend_(exec.backend),
      work_(workspace),
      norm_(exec, spec, number, "dense_gain"),
      network_(exec, spec, number, dense_parameters(spec), Hosted(exec, spec)),
      dropout_(exec, spec, dropout_place) {}

void Dense::forward(Pass pass, bool training, kernels::Matrix x, kernels::Matrix out) {
  norm_.forward(x, normed_.shape_like(x));
  dropout_.draw(pass, training, network_.out().parameter().shape.inputs);
  network_.forward({normed_.view(), work_.token_bounds, {}, dropout_.factors()}, pre_, work_.hidden,
                   out);
  backend_.add(out, x, out);
}

void Dense::backward(kernels::Matrix x, kernels::Matrix grad) {
  const kernels::Matrix through = work_.result.shape_like(x);
  backend_.copy(grad, through);
  network_.backward({normed_.view(), work_.token_bounds, {}, dropout_.factors()}, pre_.view(),
                    work_.hidden, through, {});
  norm_.backward(x, through, grad, work_);
}

}  // namespace switchyard
