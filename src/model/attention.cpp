#include "model/attention.h"

#include <cmath>

#include "model/head_maps.h"

namespace switchyard {

using kernels::Matrix;

namespace {

std::int64_t all_heads(const AttentionShape& shape) {
  return std::int64_t{shape.heads} * shape.head_width;
}

Parameter query_parameter(const LayerSpec& spec, const AttentionShape& shape) {
  Parameter query =
      matrix_parameter(spec, shape.cross ? "cross_w_query" : "w_query",
                       shape.cross ? Purpose::cross_query : Purpose::query,
                       shape.query_rank > 0 ? shape.query_rank : shape.d_model, all_heads(shape));
  // Where the scores are not scaled, as in T5, the first weights have their 1/√width.
  if (!shape.scaled) query.deviation /= std::sqrt(static_cast<float>(shape.head_width));
  return query;
}

Parameter key_value_parameter(const LayerSpec& spec, const AttentionShape& shape) {
  const std::int32_t key = shape.head_width - (shape.is_latent() ? shape.rope_width : 0);
  return matrix_parameter(spec, shape.cross ? "cross_w_key_value" : "w_key_value",
                          shape.cross ? Purpose::cross_key_value : Purpose::key_value,
                          shape.is_latent() ? shape.kv_rank : shape.d_model,
                          std::int64_t{shape.kv_heads} * (key + shape.value_width));
}

Parameter out_parameter(const LayerSpec& spec, const AttentionShape& shape) {
  return matrix_parameter(spec, shape.cross ? "cross_w_attention_out" : "w_attention_out",
                          shape.cross ? Purpose::cross_out : Purpose::attention_out,
                          std::int64_t{shape.heads} * shape.value_width, shape.d_model);
}

std::optional<Projection::Bottleneck> bottleneck(const LayerSpec& spec, std::string_view name,
                                                 Purpose purpose, std::int32_t rank,
                                                 std::string_view norm) {
  if (rank == 0) return std::nullopt;
  return {{matrix_parameter(spec, name, purpose, spec.shape.d_model, rank), norm}};
}

}  // namespace

Attention::Attention(const ExecutionContext& exec, const ModelSpec& spec,
                     const AttentionShape& shape, std::int32_t number, AttentionShared& shared)
    : backend_(exec.backend),
      shape_(shape),
      shared_(shared),
      norm_(exec, spec.layer_of(shared.side), number,
            shape.cross ? "cross_attention_gain" : "attention_gain"),
      to_query_(exec, spec.layer_of(shared.side), number, query_parameter(spec.layer, shape),
                bottleneck(spec.layer, "w_query_down", Purpose::query_down, shape.query_rank,
                           "query_gain")),
      to_key_value_(exec, spec.layer_of(shape.cross ? Side::encoder : shared.side), number,
                    key_value_parameter(spec.layer, shape),
                    bottleneck(spec.layer, "w_key_value_down", Purpose::key_value_down,
                               shape.kv_rank, "key_value_gain"),
                    key_value_map(backend_, shape)),
      output_map_(output_map(backend_, shape)),
      w_out_(exec, spec.layer_of(shared.side), number, out_parameter(spec.layer, shape)) {
  if (!shape.is_latent()) return;
  to_rope_key_ =
      std::make_unique<Projection>(exec, spec.layer_of(shared.side), number,
                                   matrix_parameter(spec.layer, "w_key_rope", Purpose::key_rope,
                                                    shape.d_model, shape.rope_width),
                                   std::nullopt, rope_key_map(backend_, shape));
}

std::vector<WeightSet*> Attention::weights() {
  std::vector sets{&norm_.norm_weight()};
  to_query_.list_weights(sets);
  to_key_value_.list_weights(sets);
  if (to_rope_key_) to_rope_key_->list_weights(sets);
  sets.push_back(&w_out_);
  return sets;
}

kernels::Attending Attention::operands(std::span<const kernels::Window> windows) const {
  kernels::Attending in{.query = query_.view(),
                        .key_value = key_value_.view(),
                        .windows = windows,
                        .heads = shape_.heads,
                        .causal = shape_.causal,
                        .scaled = shape_.scaled};
  if (shape_.positions != PositionEncoding::none) shared_.positions.add_to(in);
  return in;
}

Matrix Attention::new_key_rows(const AttentionMetadata& metadata) {
  const Matrix from = keys_from(metadata);
  const std::int64_t columns = 2 * all_heads(shape_);
  if (metadata.cached == 0) return key_value_.shape(from.rows, columns, from.dtype);
  if (key_value_.view().rows == metadata.cached) {
    kernels::Tensor longer(backend_);
    backend_.copy(key_value_.view(),
                  longer.shape(2 * metadata.cached, columns, from.dtype).slice(0, metadata.cached));
    key_value_ = std::move(longer);
  }
  return key_value_.view().slice(metadata.cached, 1);
}

void Attention::project_keys(const AttentionMetadata& metadata) {
  if (shape_.cross && metadata.cached > 0) return;
  const Matrix rows = new_key_rows(metadata);
  to_key_value_.forward(keys_from(metadata), rows);
  if (!to_rope_key_) return;
  to_rope_key_->forward(keys_from(metadata), shared_.wide.shape_like(rows));
  backend_.add(rows, shared_.wide.view(), rows);
}

void Attention::forward(Matrix x, const AttentionMetadata& metadata, Matrix out) {
  norm_.forward(x, normed_.shape_like(x));
  const Matrix query = query_.shape(x.rows, all_heads(shape_), x.dtype);
  to_query_.forward(normed_.view(), query);
  project_keys(metadata);

  const std::array all_so_far{kernels::Window{0, 1, 0, metadata.cached + 1}};
  const Matrix mixed = mixed_.shape(x.rows, w_out_.parameter().shape.inputs, x.dtype);
  backend_.attend(operands(metadata.cached > 0 && !shape_.cross ? all_so_far : metadata.windows),
                  output_map_ ? shared_.wide.shape_like(query) : mixed);
  if (output_map_) output_map_->forward(shared_.wide.view(), mixed);
  w_out_.multiply(mixed, out);
  backend_.add(out, x, out);
}

void Attention::backward(Matrix x, const AttentionMetadata& metadata, Matrix grad) {
  Workspace& work = shared_.work;
  const Matrix grad_mixed = work.tokens.shape_like(mixed_.view());
  w_out_.sum_gradient(mixed_.view(), grad, work.token_bounds);
  w_out_.multiply_transposed(grad, grad_mixed);
  if (output_map_) output_map_->backward(grad_mixed, shared_.wide.shape_like(query_.view()));

  const kernels::AttendingGradients found{shared_.grad_query.shape_like(query_.view()),
                                          shared_.grad_key_value.shape_like(key_value_.view()),
                                          shared_.positions.bias_terms()};
  backend_.attend_backward(operands(metadata.windows),
                           output_map_ ? shared_.wide.view() : grad_mixed, found);

  const Matrix grad_normed = work.result.shape_like(x);
  to_query_.backward(normed_.view(), work.token_bounds, found.query, grad_normed, work);
  const Matrix sum = shape_.cross ? metadata.grad_memory : grad_normed;
  const Matrix through_keys = shared_.through_keys.shape_like(sum);
  for (Projection* keys : {&to_key_value_, to_rope_key_.get()}) {
    if (keys == nullptr) continue;
    keys->backward(keys_from(metadata), shape_.cross ? metadata.memory_bounds : work.token_bounds,
                   found.key_value, through_keys, work);
    backend_.add(sum, through_keys, sum);
  }
  norm_.backward(x, grad_normed, grad, work);
}

}  // namespace switchyard
