#include "layer/router.h"

#include <algorithm>
#include <cmath>

#include "kernels/scalar.h"
#include "layer/noise.h"

namespace switchyard {

using kernels::Dtype;
using kernels::Matrix;

Router::Router(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
               RouterScratch& scratch)
    : exec_(exec),
      spec_(spec),
      scratch_(scratch),
      chunks_(exec.backend, spec.tokens, spec.shape.experts),
      selection_(spec.selection()),
      weights_(exec, spec, layer, router_parameter(spec)),
      jitter_(exec.backend),
      noise_(exec.backend) {
  if (!spec.learning) return;
  if (spec.shape.noisy_router) noise_weights_.emplace(exec, spec, layer, noise_parameter(spec));
  balancer_ = std::make_unique<Balancer>(exec, spec, spec.learning->balance);
  if (spec.learning->balance.bias_rate > 0) bias_.resize(spec.shape.experts);
}

kernels::RouterBias Router::bias_of(const Chunk& chunk) const {
  kernels::RouterBias router_bias;
  if (!bias_.empty()) router_bias.bias = bias_.data();
  if (!mask_.empty()) router_bias.mask = mask_.data();
  if (context_.documents != nullptr)
    router_bias.document = &context_.documents->of_row[chunk.first_row];
  return router_bias;
}

Matrix Router::input_of(const Chunk& chunk, Matrix x) {
  if (!jitters()) return chunk.of(x);
  const Matrix jittered = scratch_.rows.shape(chunk.rows(), x.columns, Dtype::fp32);
  exec_.backend.multiply_elements(chunk.of(x), chunk.of(jitter_.view()), jittered);
  return jittered;
}

void Router::round(Matrix values) {
  if (spec_.router_dtype == Dtype::fp32) return;
  const Matrix rounded = scratch_.rounded.shape(values.rows, values.columns, spec_.router_dtype);
  scratch_.ones.resize(values.rows, 1);
  exec_.backend.scale_rows(values, scratch_.ones, rounded);
  exec_.backend.scale_rows(rounded, scratch_.ones, values);
}

Matrix Router::logits_of(const Chunk& chunk, Matrix input) {
  const Matrix logits = scratch_.logits.shape(input.rows, spec_.shape.experts, Dtype::fp32);
  weights_.multiply(input, logits);
  if (is_noisy()) {
    noise_weights()->multiply(input,
                              scratch_.spread.shape(input.rows, spec_.shape.experts, Dtype::fp32));
    exec_.backend.add_noise(scratch_.spread.view(), chunk.of(noise_.view()), logits);
  }
  round(logits);
  return logits;
}

void Router::score(const Chunk& chunk, Matrix x, const kernels::Selection& selection) {
  const Matrix scores = logits_of(chunk, input_of(chunk, x));
  scratch_.expert.resize(chunk.rows() * selection.count);
  scratch_.score.resize(chunk.rows() * selection.count);
  scratch_.inverse_total.resize(chunk.rows());
  exec_.backend.choose(
      scores, selection, bias_of(chunk),
      {scratch_.expert.data(), scratch_.score.data(), scratch_.inverse_total.data(),
       context_.training ? &scratch_.log_total[chunk.first_row] : nullptr});
  for (std::int64_t r = 0; r < chunk.rows(); ++r) {
    const std::int64_t row = chunk.first_row + r;
    if (std::isnan(scratch_.inverse_total[r])) {
      using std::to_string;
      const std::string what =
          "step " + to_string(pass_.step) + ", layer " + to_string(pass_.layer) +
          ": the router's logits for token " + to_string(row % spec_.tokens) + " of device " +
          to_string(index(first_device_) + row / spec_.tokens) + " are NaN or infinite";
      throw context_.training ? divergence("at " + what) : Error(Cause::failure, what);
    }
    if (!context_.real.empty()) scratch_.inverse_total[r] *= context_.real[row];
  }
  if (spec_.router_dtype == Dtype::bf16) {
    for (float& value : scratch_.score) value = kernels::from_bf16(kernels::to_bf16(value));
  }
  round(scores);
  sum_scores(chunk, scores);
  if (context_.keep_scores) {
    exec_.backend.scale_rows(scores, scratch_.inverse_total, scores);
    exec_.backend.download(scores, &scores_[chunk.first_row * spec_.shape.experts]);
  }
}

void Router::sum_scores(const Chunk& chunk, Matrix scores) {
  const Documents* const documents = context_.documents;
  std::vector<std::int64_t>& bounds = scratch_.bounds;
  bounds.assign(chunk.bounds.begin(), chunk.bounds.end());
  if (documents != nullptr) {
    for (std::int64_t d = documents->of_row[chunk.first_row] + 1;
         documents->bounds[d] < chunk.first_row + chunk.rows(); ++d) {
      bounds.push_back(documents->bounds[d] - chunk.first_row);
    }
    std::ranges::sort(bounds);
    bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());
  }

  const std::int64_t runs = std::ssize(bounds) - 1;
  const Matrix factors = scratch_.factors.shape(chunk.rows(), 1, Dtype::fp32);
  exec_.backend.upload(scratch_.inverse_total.data(), factors);
  const Matrix sums = scratch_.sums.shape(runs, spec_.shape.experts, Dtype::fp32);
  scratch_.weight_gradients.resize(runs);
  for (std::int64_t i = 0; i < runs; ++i)
    scratch_.weight_gradients[i] = {&bounds[i], 1, sums.row(i)};
  exec_.backend.weight_gradients(factors, scores, scratch_.weight_gradients);
  scratch_.run_scores.resize(runs * spec_.shape.experts);
  exec_.backend.download(sums, scratch_.run_scores.data());

  for (std::int64_t i = 0; i < runs && documents != nullptr; ++i) {
    const std::int64_t document = documents->of_row[chunk.first_row + bounds[i]];
    double* const total = &scratch_.document_scores[document * spec_.shape.experts];
    std::transform(total, total + spec_.shape.experts,
                   &scratch_.run_scores[i * spec_.shape.experts], total, std::plus());
  }
}

void Router::copy_choices(const Chunk& chunk, std::span<Routed> devices) const {
  for (std::int64_t r = 0; r < chunk.rows(); ++r) {
    const std::int64_t row = chunk.first_row + r;
    const std::int64_t token = row % spec_.tokens;
    Assignments& asked = devices[row / spec_.tokens].asked;
    if (token == 0) asked.reset(spec_.tokens, spec_.gate.top_k, spec_.spares());
    asked.take(token, &scratch_.expert[r * selection_.count], &scratch_.score[r * selection_.count],
               !context_.real.empty() && context_.real[row] == 0);
  }
}

void Router::add_to_devices(const Chunk& chunk, std::span<const Routed> devices,
                            BalanceSums& balance) {
  for (std::int64_t run = 0; run + 1 < std::ssize(scratch_.bounds); ++run) {
    const std::int64_t first = chunk.first_row + scratch_.bounds[run];
    if (first % spec_.tokens == 0) scratch_.device_scores.assign(spec_.shape.experts, 0);
    const float* sums = &scratch_.run_scores[run * spec_.shape.experts];
    for (std::int32_t e = 0; e < spec_.shape.experts; ++e) scratch_.device_scores[e] += sums[e];
    if ((chunk.first_row + scratch_.bounds[run + 1]) % spec_.tokens == 0) {
      balance.add_device(devices[first / spec_.tokens].asked, scratch_.device_scores);
    }
  }
}

void Router::mask_experts(Matrix x) {
  const Documents& documents = *context_.documents;
  const std::int64_t experts = spec_.shape.experts;
  if (!context_.domain_mask.empty()) {
    for (const std::int32_t domain : documents.domain) {
      const auto own = context_.domain_mask.subspan(std::max(domain, 0) * experts, experts);
      mask_.insert(mask_.end(), own.begin(), own.end());
    }
    return;
  }
  if (!context_.training || spec_.gate.pool.size == 0) return;

  const std::int64_t devices = x.rows / spec_.tokens;
  chunks_.for_each(devices, [&](const Chunk& chunk) { score(chunk, x, {spec_.gate.score, 0}); });
  mask_.assign(scratch_.document_scores.size(), kernels::kMasked);
  for (std::int64_t i = 0, d = 0; i < devices; ++i) {
    RandomStream stream(spec_.seed, Purpose::pool_size, pass_, index(first_device_) + i);
    for (; documents.bounds[d] < (i + 1) * spec_.tokens; ++d) {
      const std::int32_t size =
          documents.domain[d] == Documents::kPadding
              ? spec_.shape.experts
              : spec_.gate.pool.draw(stream, spec_.gate.top_k, spec_.shape.experts);
      const auto scores = std::span(scratch_.document_scores).subspan(d * experts, experts);
      for (const ExpertId expert : best_experts(scores, size))
        mask_[d * experts + index(expert)] = 0;
    }
  }
  std::ranges::fill(scratch_.document_scores, 0);
}

void Router::route(Pass pass, Matrix x, const GateContext& context, std::span<Routed> devices,
                   BalanceSums& balance) {
  if (devices.empty()) return;
  pass_ = pass;
  context_ = context;
  first_device_ = devices.front().device;
  mask_.clear();
  scores_.resize(context.keep_scores ? x.rows * spec_.shape.experts : 0);
  if (context.training) scratch_.log_total.resize(x.rows);
  if (jitters()) draw_jitter(exec_, spec_, pass, jitter_.shape(x.rows, x.columns, Dtype::fp32));
  if (is_noisy())
    draw_normal(exec_, spec_, pass, noise_.shape(x.rows, spec_.shape.experts, Dtype::fp32));
  if (context.documents != nullptr) {
    scratch_.document_scores.assign(context.documents->count() * spec_.shape.experts, 0);
    mask_experts(x);
  }

  chunks_.for_each(std::ssize(devices), [&](const Chunk& chunk) {
    score(chunk, x, selection_);
    copy_choices(chunk, devices);
    add_to_devices(chunk, devices, balance);
  });
  if (context.training) {
    balancer_->observe(pass, devices, *context.documents, scratch_.document_scores,
                       scratch_.log_total);
  }
}

void Router::backward(Matrix x, std::span<const std::int32_t> expert,
                      std::span<const float> grad_score, Matrix grad_x) {
  kernels::Backend& backend = exec_.backend;
  kernels::Selection chosen = selection_;
  chosen.count = spec_.gate.top_k;
  const std::array both{&weights_.gradient(), is_noisy() ? &noise_weights()->gradient() : nullptr};
  const auto sums = std::span(both).first(is_noisy() ? 2 : 1);
  chunks_.sum_gradients(sums, scratch_.sums, [&](const Chunk& chunk, const auto& add) {
    const Matrix input = input_of(chunk, x);
    const Matrix grad = logits_of(chunk, input);
    const Matrix grad_input = chunk.of(grad_x);
    kernels::RouterBias router_bias = bias_of(chunk);
    if (context_.training) balancer_->add_loss_terms(router_bias);
    backend.choose_backward(grad, chosen, router_bias, &expert[chunk.first_row * chosen.count],
                            &grad_score[chunk.first_row * chosen.count]);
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
    if (jitters()) backend.multiply_elements(grad_input, chunk.of(jitter_.view()), grad_input);
  });
}

}  // namespace switchyard
