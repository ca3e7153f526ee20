#include "model/attention.h"

#include <cmath>

#include "model/head_maps.h"

namespace switchyard {

using kernels::Matrix;

namespace {

std::int64_t all_heads(const AttentionShape& shape) {
  return std::int64_t{shape.heads} * shape.head_width;
}

void add_latent(ProjectionParts& parts, const LayerSpec& spec, std::string_view name,
                Purpose purpose, std::string_view norm) {
  parts.down = matrix_parameter(spec, name, purpose, spec.shape.d_model, parts.matrix.shape.inputs);
  parts.latent_norm = norm;
}

void add_bias(ProjectionParts& parts, const AttentionShape& shape, std::string_view name) {
  if (shape.bias != AttentionBias::none) parts.bias = name;
}

void add_norm(ProjectionParts& parts, const ModelSpec& spec, const AttentionShape& shape,
              std::string_view name) {
  if (shape.qk_norm == QkNorm::none) return;
  parts.norm = name;
  parts.norm_width = shape.qk_norm == QkNorm::head
                         ? shape.head_width
                         : static_cast<std::int32_t>(parts.matrix.shape.outputs);
  parts.norm_epsilon = static_cast<float>(spec.architecture.scales.norm_epsilon);
}

ProjectionParts query_parts(const ModelSpec& spec, const AttentionShape& shape) {
  ProjectionParts parts{matrix_parameter(spec.layer, shape.cross ? "cross_w_query" : "w_query",
                                         shape.cross ? Purpose::cross_query : Purpose::query,
                                         shape.query_rank > 0 ? shape.query_rank : shape.d_model,
                                         all_heads(shape))};
  // Where the scores are not scaled, as in T5, the first weights have their 1/√width.
  if (!shape.scaled) parts.matrix.deviation /= std::sqrt(static_cast<float>(shape.head_width));
  if (shape.query_rank > 0)
    add_latent(parts, spec.layer, "w_query_down", Purpose::query_down, "query_gain");
  add_bias(parts, shape, "query_bias");
  add_norm(parts, spec, shape, "query_head_gain");
  return parts;
}

ProjectionParts key_value_parts(const LayerSpec& spec, const AttentionShape& shape) {
  const std::int32_t key = shape.head_width - (shape.is_latent() ? shape.rope_width : 0);
  ProjectionParts parts{
      matrix_parameter(spec, shape.cross ? "cross_w_key_value" : "w_key_value",
                       shape.cross ? Purpose::cross_key_value : Purpose::key_value,
                       shape.is_latent() ? shape.kv_rank : shape.d_model,
                       std::int64_t{shape.kv_heads} * (key + shape.value_width))};
  if (shape.is_latent())
    add_latent(parts, spec, "w_key_value_down", Purpose::key_value_down, "key_value_gain");
  add_bias(parts, shape, "key_value_bias");
  return parts;
}

/// Keys that have a norm are made apart from the values.
ProjectionParts half_parts(const ModelSpec& spec, const AttentionShape& shape, Half half) {
  const bool keys = half == Half::keys;
  ProjectionParts parts{matrix_parameter(spec.layer, keys ? "w_key" : "w_value",
                                         keys ? Purpose::key_value : Purpose::value, shape.d_model,
                                         std::int64_t{shape.kv_heads} * shape.head_width)};
  add_bias(parts, shape, keys ? "key_bias" : "value_bias");
  if (keys) add_norm(parts, spec, shape, "key_head_gain");
  return parts;
}

Parameter out_parameter(const LayerSpec& spec, const AttentionShape& shape) {
  return matrix_parameter(spec, shape.cross ? "cross_w_attention_out" : "w_attention_out",
                          shape.cross ? Purpose::cross_out : Purpose::attention_out,
                          std::int64_t{shape.heads} * shape.value_width, shape.d_model);
}

float score_scale(const AttentionShape& shape) {
  if (shape.scale > 0) return static_cast<float>(shape.scale);
  return shape.scaled ? 1 / std::sqrt(static_cast<float>(shape.head_width)) : 1;
}

}  // namespace

Attention::Attention(const ExecutionContext& exec, const ModelSpec& spec,
                     const AttentionShape& shape, std::int32_t number, AttentionShared& shared)
    : backend_(exec.backend),
      shape_(shape),
      number_(number),
      key_value_columns_(2 * std::int64_t{key_heads(spec.layer)} * shape.head_width),
      shared_(shared),
      norm_(exec, spec.layer_of(shared.side), number,
            shape.cross ? "cross_attention_gain" : "attention_gain"),
      to_query_(exec, spec.layer_of(shared.side), number, query_parts(spec, shape), shared.work),
      output_map_(output_map(backend_, shape)),
      w_out_(exec, spec.layer_of(shared.side), number, out_parameter(spec.layer, shape)) {
  const LayerSpec of_keys = spec.layer_of(shape.cross ? Side::encoder : shared.side);
  const auto add = [&](const ProjectionParts& parts, std::unique_ptr<ColumnMap> map) {
    to_key_value_.emplace_back(exec, of_keys, number, parts, shared.work, std::move(map));
  };
  const std::int32_t heads = key_heads(spec.layer);
  if (shape.qk_norm == QkNorm::none) {
    add(key_value_parts(spec.layer, shape), key_value_map(backend_, shape, heads));
  } else {
    for (const Half half : {Half::keys, Half::values})
      add(half_parts(spec, shape, half), key_value_map(backend_, shape, heads, half));
  }
  if (shape.is_latent()) {
    add({matrix_parameter(spec.layer, "w_key_rope", Purpose::key_rope, shape.d_model,
                          shape.rope_width)},
        rope_key_map(backend_, shape));
  }
  if (shape.bias == AttentionBias::all)
    out_bias_ = std::make_unique<Bias>(exec, of_keys, number, "attention_out_bias", shape.d_model);
}

std::vector<WeightSet*> Attention::weights() {
  std::vector sets{&norm_.norm_weight()};
  to_query_.list_weights(sets);
  for (Projection& part : to_key_value_) part.list_weights(sets);
  sets.push_back(&w_out_);
  if (out_bias_) sets.push_back(&out_bias_->weights());
  return sets;
}

kernels::Attending Attention::operands(std::span<const kernels::Window> windows) const {
  kernels::Attending in{.query = query_.view(),
                        .key_value = key_value_.view(),
                        .windows = windows,
                        .heads = shape_.heads,
                        .causal = shape_.causal,
                        .scale = score_scale(shape_)};
  if (shape_.positions != PositionEncoding::none) shared_.positions.add_to(in);
  return in;
}

void Attention::project_keys(const AttentionMetadata& metadata) {
  if (shape_.cross && metadata.cache != nullptr && !metadata.cache->is_first_pass()) return;
  const Matrix from = keys_from(metadata);
  const Matrix rows = key_value_.shape(from.rows, key_value_columns_, from.dtype);
  to_key_value_.front().forward(from, rows);
  if (to_key_value_.size() == 1) return;
  to_key_value_.back().forward(from, shared_.wide.shape_like(rows));
  backend_.add(rows, shared_.wide.view(), rows);
}

void Attention::forward(Matrix x, const AttentionMetadata& metadata, Matrix out) {
  norm_.forward(x, normed_.shape_like(x));
  const Matrix query = query_.shape(x.rows, all_heads(shape_), x.dtype);
  to_query_.forward(normed_.view(), query);
  project_keys(metadata);

  KvCache* const cache = shape_.cross ? nullptr : metadata.cache;
  if (cache != nullptr) shared_.positions.reach(cache->room());
  const kernels::Attending in = operands(metadata.windows);
  const Matrix mixed = mixed_.shape(x.rows, w_out_.parameter().shape.inputs, x.dtype);
  const Matrix attended = output_map_ ? shared_.wide.shape_like(query) : mixed;
  cache != nullptr ? cache->attend(number_, in, attended) : backend_.attend(in, attended);
  if (output_map_) output_map_->forward(shared_.wide.view(), mixed);
  w_out_.multiply(mixed, out);
  if (out_bias_) out_bias_->add_to(out, shared_.work);
  backend_.add(out, x, out);
}

void Attention::backward(Matrix x, const AttentionMetadata& metadata, Matrix grad) {
  Workspace& work = shared_.work;
  if (out_bias_) out_bias_->backward(grad, work);
  const Matrix grad_mixed = work.tokens.shape_like(mixed_.view());
  w_out_.sum_gradient(mixed_.view(), grad, work.token_bounds);
  w_out_.multiply_transposed(grad, grad_mixed);
  if (output_map_) output_map_->backward(grad_mixed, shared_.wide.shape_like(query_.view()));

  const kernels::AttendingGradients found{shared_.grad_query.shape_like(query_.view()),
                                          shared_.grad_key_value.shape_like(key_value_.view()),
                                          shared_.positions.bias_terms()};
  if (shape_.cross) backend_.clear(found.key_value);  // no window has the source's padding
  backend_.attend_backward(operands(metadata.windows),
                           output_map_ ? shared_.wide.view() : grad_mixed, found);

  const Matrix grad_normed = work.result.shape_like(x);
  to_query_.backward(normed_.view(), work.token_bounds, found.query, grad_normed);
  const Matrix sum = shape_.cross ? metadata.grad_memory : grad_normed;
  const Matrix through_keys = shared_.through_keys.shape_like(sum);
  for (Projection& part : to_key_value_) {
    part.backward(keys_from(metadata), shape_.cross ? metadata.memory_bounds : work.token_bounds,
                  found.key_value, through_keys);
    backend_.add(sum, through_keys, sum);
  }
  norm_.backward(x, grad_normed, grad, work);
}

}  // namespace switchyard
