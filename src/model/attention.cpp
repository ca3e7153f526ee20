#include "model/attention.h"

#include <cmath>

namespace switchyard {

using kernels::Matrix;

namespace {

Parameter query_parameter(const ModelSpec& spec, bool cross) {
  Parameter query = matrix_parameter(spec.layer, cross ? "cross_w_query" : "w_query",
                                     cross ? Purpose::cross_query : Purpose::query,
                                     spec.layer.d_model, spec.attention_width());
  // T5 has the scores' 1/√width in its first weights.
  if (spec.depth.is_t5()) query.deviation /= std::sqrt(static_cast<float>(spec.head_width));
  return query;
}

Parameter key_value_parameter(const ModelSpec& spec, bool cross) {
  return matrix_parameter(spec.layer, cross ? "cross_w_key_value" : "w_key_value",
                          cross ? Purpose::cross_key_value : Purpose::key_value, spec.layer.d_model,
                          2 * spec.attention_width());
}

Parameter out_parameter(const ModelSpec& spec, bool cross) {
  return matrix_parameter(spec.layer, cross ? "cross_w_attention_out" : "w_attention_out",
                          cross ? Purpose::cross_out : Purpose::attention_out,
                          spec.attention_width(), spec.layer.d_model);
}

}  // namespace

Attention::Attention(const ExecutionContext& exec, const ModelSpec& spec, Kind kind,
                     std::int32_t number, AttentionShared& shared)
    : backend_(exec.backend),
      cross_(kind == Kind::cross),
      scaled_(!spec.depth.is_t5()),
      heads_(spec.heads),
      shared_(shared),
      norm_(exec, spec.layer_of(shared.side), number,
            cross_ ? "cross_attention_gain" : "attention_gain"),
      w_query_(exec, spec.layer_of(shared.side), number, query_parameter(spec, cross_)),
      w_key_value_(exec, spec.layer_of(cross_ ? Side::encoder : shared.side), number,
                   key_value_parameter(spec, cross_)),
      w_out_(exec, spec.layer_of(shared.side), number, out_parameter(spec, cross_)) {}

kernels::Attending Attention::operands(std::span<const kernels::Window> windows) const {
  kernels::Attending in{.query = query_.view(),
                        .key_value = key_value_.view(),
                        .windows = windows,
                        .heads = heads_,
                        .causal = !cross_ && shared_.side == Side::decoder,
                        .scaled = scaled_};
  if (!cross_) shared_.positions.add_to(in);
  return in;
}

void Attention::project_keys(const AttentionMetadata& metadata) {
  const Matrix from = keys_from(metadata);
  const std::int64_t columns = w_key_value_.parameter().shape.outputs;
  if (metadata.cached == 0)
    return w_key_value_.multiply(from, key_value_.shape(from.rows, columns, from.dtype));
  if (cross_) return;
  if (key_value_.view().rows == metadata.cached) {
    kernels::Tensor longer(backend_);
    backend_.copy(key_value_.view(),
                  longer.shape(2 * metadata.cached, columns, from.dtype).slice(0, metadata.cached));
    key_value_ = std::move(longer);
  }
  w_key_value_.multiply(from, key_value_.view().slice(metadata.cached, 1));
}

void Attention::forward(Matrix x, const AttentionMetadata& metadata, Matrix out) {
  norm_.forward(x, normed_.shape_like(x));
  const Matrix query = query_.shape(x.rows, w_query_.parameter().shape.outputs, x.dtype);
  w_query_.multiply(normed_.view(), query);
  project_keys(metadata);
  const std::array all_so_far{kernels::Window{0, 1, 0, metadata.cached + 1}};
  backend_.attend(operands(metadata.cached > 0 && !cross_ ? all_so_far : metadata.windows),
                  mixed_.shape_like(query));
  w_out_.multiply(mixed_.view(), out);
  backend_.add(out, x, out);
}

void Attention::backward(Matrix x, const AttentionMetadata& metadata, Matrix grad) {
  Workspace& work = shared_.work;
  const Matrix grad_mixed = work.tokens.shape_like(mixed_.view());
  w_out_.sum_gradient(mixed_.view(), grad, work.token_bounds);
  w_out_.multiply_transposed(grad, grad_mixed);

  const kernels::AttendingGradients found{shared_.grad_query.shape_like(query_.view()),
                                          shared_.grad_key_value.shape_like(key_value_.view()),
                                          shared_.positions.bias_terms()};
  backend_.attend_backward(operands(metadata.windows), grad_mixed, found);
  w_query_.sum_gradient(normed_.view(), found.query, work.token_bounds);
  w_key_value_.sum_gradient(keys_from(metadata), found.key_value,
                            cross_ ? metadata.memory_bounds : work.token_bounds);

  const Matrix grad_normed = work.result.shape_like(x);
  const Matrix through_keys =
      (cross_ ? shared_.through_keys : work.tokens).shape_like(keys_from(metadata));
  w_query_.multiply_transposed(found.query, grad_normed);
  w_key_value_.multiply_transposed(found.key_value, through_keys);
  const Matrix sum = cross_ ? metadata.grad_memory : grad_normed;
  backend_.add(sum, through_keys, sum);
  norm_.backward(x, grad_normed, grad, work);
}

}  // namespace switchyard
