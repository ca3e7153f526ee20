#include "model/projection.h"

namespace switchyard {

using kernels::Matrix;

namespace {

LayerSpec as_wide_as(LayerSpec spec, const Parameter& down) {
  spec.shape.d_model = static_cast<std::int32_t>(down.shape.outputs);
  return spec;
}

}  // namespace

Projection::Latent::Latent(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
                           const Bottleneck& bottleneck)
    : down(exec, spec, layer, bottleneck.down),
      norm(exec, as_wide_as(spec, bottleneck.down), layer, bottleneck.norm),
      raw(exec.backend),
      normed(exec.backend),
      grad(exec.backend) {}

Projection::Projection(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
                       const Parameter& parameter, const std::optional<Bottleneck>& bottleneck,
                       std::unique_ptr<ColumnMap> map)
    : backend_(exec.backend),
      latent_(bottleneck ? std::make_unique<Latent>(exec, spec, layer, *bottleneck) : nullptr),
      weights_(exec, spec, layer, parameter),
      map_(std::move(map)) {}

void Projection::forward(Matrix x, Matrix out) {
  if (latent_) {
    const Matrix raw = latent_->raw.shape(x.rows, weights_.parameter().shape.inputs, x.dtype);
    latent_->down.multiply(x, raw);
    x = latent_->normed.shape_like(raw);
    latent_->norm.forward(raw, x);
  }
  if (!map_) return weights_.multiply(x, out);
  weights_.multiply(x, unmapped_.shape(x.rows, weights_.parameter().shape.outputs, x.dtype));
  map_->forward(unmapped_.view(), out);
}

void Projection::backward(Matrix x, WeightSet::Bounds bounds, Matrix grad_out, Matrix grad_x,
                          Workspace& work) {
  if (map_) {
    map_->backward(grad_out, unmapped_.view());
    grad_out = unmapped_.view();
  }
  weights_.sum_gradient(latent_ ? latent_->normed.view() : x, grad_out, bounds);
  if (!latent_) return weights_.multiply_transposed(grad_out, grad_x);

  const Matrix grad_normed = latent_->normed.view();  // whose values have served
  const Matrix grad_raw = latent_->grad.shape_like(grad_normed);
  weights_.multiply_transposed(grad_out, grad_normed);
  backend_.clear(grad_raw);
  latent_->norm.backward(latent_->raw.view(), grad_normed, grad_raw, work);
  latent_->down.sum_gradient(x, grad_raw, bounds);
  latent_->down.multiply_transposed(grad_raw, grad_x);
}

void Projection::list_weights(std::vector<WeightSet*>& sets) {
  if (latent_) sets.insert(sets.end(), {&latent_->down, &latent_->norm.norm_weight()});
  sets.push_back(&weights_);
}

}  // namespace switchyard
