#include "layer/scorer.h"

#include "layer/noise.h"

namespace switchyard {

using kernels::Dtype;
using kernels::Matrix;

Scorer::Scorer(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
               RouterScratch& scratch)
    : exec_(exec),
      spec_(spec),
      scratch_(scratch),
      chunks_(exec.backend, spec.tokens, spec.shape.router_outputs()),
      weights_(exec, spec, layer, router_parameter(spec)),
      input_factors_(exec.backend),
      noise_(exec.backend) {
  if (spec.learning && spec.shape.noisy_router)
    noise_weights_.emplace(exec, spec, layer, noise_parameter(spec));
}

void Scorer::begin(Pass pass, Matrix x, bool training) {
  training_ = training;
  if (scales_input())
    draw_input_factors(exec_, spec_, pass, input_factors_.shape(x.rows, x.columns, Dtype::fp32));
  if (is_noisy())
    draw_normal(exec_, spec_, pass,
                noise_.shape(x.rows, spec_.shape.router_outputs(), Dtype::fp32));
}

Matrix Scorer::input_of(const Chunk& chunk, Matrix x) {
  if (!scales_input()) return chunk.of(x);
  const Matrix scaled = scratch_.rows.shape(chunk.rows(), x.columns, Dtype::fp32);
  exec_.backend.multiply_elements(chunk.of(x), chunk.of(input_factors_.view()), scaled);
  return scaled;
}

void Scorer::round(Matrix values) {
  if (spec_.router_dtype == Dtype::fp32) return;
  const Matrix rounded = scratch_.rounded.shape(values.rows, values.columns, spec_.router_dtype);
  scratch_.ones.resize(values.rows, 1);
  exec_.backend.scale_rows(values, scratch_.ones, rounded);
  exec_.backend.scale_rows(rounded, scratch_.ones, values);
}

Matrix Scorer::logits_of(const Chunk& chunk, Matrix input) {
  const Matrix logits =
      scratch_.logits.shape(input.rows, spec_.shape.router_outputs(), Dtype::fp32);
  weights_.multiply(input, logits);
  if (is_noisy()) {
    noise_weights()->multiply(input, scratch_.spread.shape_like(logits));
    exec_.backend.add_noise(scratch_.spread.view(), chunk.of(noise_.view()), logits);
  }
  round(logits);
  return logits;
}

void Scorer::backward(Matrix x, const Differentiate& differentiate, Matrix grad_x) {
  kernels::Backend& backend = exec_.backend;
  const std::array both{&weights_.gradient(), is_noisy() ? &noise_weights()->gradient() : nullptr};
  const auto sums = std::span(both).first(is_noisy() ? 2 : 1);
  chunks_.sum_gradients(sums, scratch_.sums, [&](const Chunk& chunk, const auto& add) {
    const Matrix input = input_of(chunk, x);
    const Matrix grad = logits_of(chunk, input);
    const Matrix grad_input = chunk.of(grad_x);
    differentiate(chunk, grad);
    round(grad);
    weights_.multiply_transposed(grad, grad_input);
    add(0, input, grad);
    if (is_noisy()) {
      const Matrix grad_spread = scratch_.spread.view();
      backend.add_noise_backward(grad_spread, chunk.of(noise_.view()), grad);
      add(1, input, grad_spread);
      const Matrix through_spread = scratch_.rows.shape(input.rows, x.columns, Dtype::fp32);
      noise_weights()->multiply_transposed(grad_spread, through_spread);
      backend.add(grad_input, through_spread, grad_input);
    }
    if (scales_input())
      backend.multiply_elements(grad_input, chunk.of(input_factors_.view()), grad_input);
  });
}

}  // namespace switchyard
