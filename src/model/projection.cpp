#include "model/projection.h"

namespace switchyard {

using kernels::Matrix;

namespace {

LayerSpec norming(LayerSpec spec, std::int64_t width, float epsilon) {
  spec.shape.d_model = static_cast<std::int32_t>(width);
  spec.norm_epsilon = epsilon;
  return spec;
}

}  // namespace

// As in transformers, a latent's norm has the default ε, whatever the model's.
Projection::Latent::Latent(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
                           const ProjectionParts& parts, KeptTensors& kept)
    : down(exec, spec, layer, parts.down),
      norm(exec, norming(spec, parts.down.shape.outputs, LayerSpec().norm_epsilon), layer,
           parts.latent_norm),
      raw(kept("latent")),
      normed(kept("normed latent")),
      grad(kept("latent's gradient")) {}

Projection::HeadNorm::HeadNorm(const ExecutionContext& exec, const LayerSpec& spec,
                               std::int32_t layer, const ProjectionParts& parts, KeptTensors& kept)
    : norm(exec, norming(spec, parts.norm_width, parts.norm_epsilon), layer, parts.norm),
      heads(parts.matrix.shape.outputs / parts.norm_width),
      to_heads(exec.backend, 1, std::vector<std::int32_t>(heads)),
      raw(kept("heads")),
      grad(kept("heads' gradient")) {}

Projection::Projection(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
                       const ProjectionParts& parts, Workspace& work,
                       std::unique_ptr<ColumnMap> map)
    : backend_(exec.backend),
      work_(work),
      weights_(exec, spec, layer, parts.matrix),
      map_(std::move(map)),
      unmapped_(work.kept("unmapped")) {
  if (!parts.down.name.empty())
    latent_ = std::make_unique<Latent>(exec, spec, layer, parts, work.kept);
  if (!parts.bias.empty())
    bias_ = std::make_unique<Bias>(exec, spec, layer, parts.bias, parts.matrix.shape.outputs);
  if (!parts.norm.empty()) norm_ = std::make_unique<HeadNorm>(exec, spec, layer, parts, work.kept);
}

void Projection::forward(Matrix x, Matrix out) {
  const kernels::WeightShape shape = weights_.parameter().shape;
  if (latent_) {
    const Matrix raw = latent_->raw.shape(x.rows, shape.inputs, x.dtype);
    latent_->down.multiply(x, raw);
    x = latent_->normed.shape_like(raw);
    latent_->norm.forward(raw, x);
  }
  const Matrix result = map_ ? unmapped_.shape(x.rows, shape.outputs, x.dtype) : out;
  const Matrix product = norm_ ? norm_->raw.shape_like(result) : result;
  weights_.multiply(x, product);
  if (bias_) bias_->add_to(product, work_);
  if (norm_) norm_->norm.forward(product.cut_rows(norm_->heads), result.cut_rows(norm_->heads));
  if (map_) map_->forward(result, out);
}

Matrix Projection::backward_norm(Matrix grad_out) {
  const Matrix grad = norm_->grad.shape_like(grad_out);
  const Matrix terms = work_.tokens.shape(grad.rows, grad.columns, kernels::Dtype::fp32);
  backend_.clear(grad);
  backend_.rms_norm_backward(norm_->raw.view().cut_rows(norm_->heads), norm_->norm.operands(),
                             grad_out.cut_rows(norm_->heads), grad.cut_rows(norm_->heads),
                             terms.cut_rows(norm_->heads));
  const Matrix by_token = norm_->raw.shape(grad.rows, grad.columns / norm_->heads, terms.dtype);
  norm_->to_heads.backward(terms, by_token);
  norm_->norm.norm_weight().sum_gradient(work_.ones.view(), by_token, work_.token_bounds);
  return grad;
}

void Projection::backward(Matrix x, WeightSet::Bounds bounds, Matrix grad_out, Matrix grad_x) {
  if (map_) {
    map_->backward(grad_out, unmapped_.view());
    grad_out = unmapped_.view();
  }
  if (norm_) grad_out = backward_norm(grad_out);
  if (bias_) bias_->backward(grad_out, work_);
  weights_.sum_gradient(latent_ ? latent_->normed.view() : x, grad_out, bounds);
  if (!latent_) return weights_.multiply_transposed(grad_out, grad_x);

  const Matrix grad_normed = latent_->normed.view();  // whose values have served
  const Matrix grad_raw = latent_->grad.shape_like(grad_normed);
  weights_.multiply_transposed(grad_out, grad_normed);
  backend_.clear(grad_raw);
  latent_->norm.backward(latent_->raw.view(), grad_normed, grad_raw, work_);
  latent_->down.sum_gradient(x, grad_raw, bounds);
  latent_->down.multiply_transposed(grad_raw, grad_x);
}

void Projection::list_weights(std::vector<WeightSet*>& sets) {
  if (latent_) sets.insert(sets.end(), {&latent_->down, &latent_->norm.norm_weight()});
  sets.push_back(&weights_);
  if (bias_) sets.push_back(&bias_->weights());
  if (norm_) sets.push_back(&norm_->norm.norm_weight());
}

}  // namespace switchyard
