#include "layer/router.h"

#include <algorithm>
#include <cmath>

#include "kernels/scalar.h"

namespace switchyard {

using kernels::Dtype;
using kernels::Matrix;

Router::Router(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t layer,
               RouterScratch& scratch)
    : exec_(exec),
      spec_(spec),
      outputs_(spec.shape.router_outputs()),
      scratch_(scratch),
      scorer_(exec, spec, layer, scratch),
      parts_(spec.parts()) {
  if (!spec.learning) return;
  balancer_ = std::make_unique<Balancer>(exec, spec, spec.learning->balance);
  if (spec.learning->balance.bias_rate > 0) parts_.bias().resize(outputs_);
}

kernels::RouterBias Router::bias_of(const Chunk& chunk) const {
  kernels::RouterBias router_bias;
  if (const std::vector<float>& bias = parts_.memory().bias; !bias.empty())
    router_bias.bias = bias.data();
  if (!mask_.empty()) router_bias.mask = mask_.data();
  if (context_.documents != nullptr)
    router_bias.document = &context_.documents->of_row[chunk.first_row];
  return router_bias;
}

void Router::score(const Chunk& chunk, Matrix logits, const kernels::Selection& selection) {
  scratch_.expert.resize(chunk.rows() * selection.count);
  scratch_.score.resize(chunk.rows() * selection.count);
  scratch_.inverse_total.resize(chunk.rows());
  exec_.backend.choose(
      logits, selection, bias_of(chunk),
      {scratch_.expert.data(), scratch_.score.data(), scratch_.inverse_total.data(),
       context_.training ? &scratch_.log_total[chunk.first_row] : nullptr});
  for (std::int64_t r = 0; r < chunk.rows(); ++r) {
    const std::int64_t row = chunk.first_row + r;
    if (std::isnan(scratch_.inverse_total[r])) {
      using std::to_string;
      const std::string what =
          "step " + to_string(pass_.step) + ", layer " + to_string(pass_.layer) +
          ": the router's logits for token " + to_string(row % spec_.tokens) + " of device " +
          to_string(index(devices_[row / spec_.tokens])) + " are NaN or infinite";
      throw context_.training ? divergence("at " + what) : Error(Cause::failure, what);
    }
    if (!context_.real.empty()) scratch_.inverse_total[r] *= context_.real[row];
  }
  if (spec_.router_dtype == Dtype::bf16) {
    for (float& value : scratch_.score) value = kernels::from_bf16(kernels::to_bf16(value));
  }
  const Matrix scores = logits;
  scorer_.round(scores);
  sum_scores(chunk, scores);
  if (context_.keep_scores) {
    exec_.backend.scale_rows(scores, scratch_.inverse_total, scores);
    exec_.backend.download(scores, &scores_[chunk.first_row * outputs_]);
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
  const Matrix sums = scratch_.sums.shape(runs, outputs_, Dtype::fp32);
  scratch_.weight_gradients.resize(runs);
  for (std::int64_t i = 0; i < runs; ++i)
    scratch_.weight_gradients[i] = {&bounds[i], 1, sums.row(i)};
  exec_.backend.weight_gradients(factors, scores, scratch_.weight_gradients);
  scratch_.run_scores.resize(runs * outputs_);
  exec_.backend.download(sums, scratch_.run_scores.data());

  for (std::int64_t i = 0; i < runs && documents != nullptr; ++i) {
    const std::int64_t document = documents->of_row[chunk.first_row + bounds[i]];
    double* const total = &scratch_.document_scores[document * outputs_];
    std::transform(total, total + outputs_, &scratch_.run_scores[i * outputs_], total, std::plus());
  }
}

void Router::add_to_devices(const Chunk& chunk) {
  for (std::int64_t run = 0; run + 1 < std::ssize(scratch_.bounds); ++run) {
    const std::int64_t device = (chunk.first_row + scratch_.bounds[run]) / spec_.tokens;
    double* const total = &scratch_.device_scores[device * outputs_];
    std::transform(total, total + outputs_, &scratch_.run_scores[run * outputs_], total,
                   std::plus());
  }
}

void Router::copy_choices(const Chunk& chunk, std::span<Routed> devices) const {
  const std::int32_t count = spec_.selection().count;
  for (std::int64_t r = 0; r < chunk.rows(); ++r) {
    const std::int64_t row = chunk.first_row + r;
    const std::int64_t token = row % spec_.tokens;
    Assignments& asked = devices[row / spec_.tokens].asked;
    if (token == 0) asked.reset(spec_.tokens, spec_.gate.top_k, spec_.spares());
    asked.take(token, &scratch_.expert[r * count], &scratch_.score[r * count]);
    if (!context_.real.empty() && context_.real[row] == 0) asked.pad(token);
  }
}

void Router::keep_logits(const Chunk& chunk, Matrix logits) {
  float* const kept = &scratch_.all_logits[chunk.first_row * outputs_];
  exec_.backend.download(logits, kept);
  for (std::int64_t r = 0; r < chunk.rows() && !mask_.empty(); ++r) {
    const std::int64_t document = context_.documents->of_row[chunk.first_row + r];
    float* const row = kept + r * outputs_;
    std::transform(row, row + outputs_, &mask_[document * outputs_], row, std::plus());
  }
}

void Router::choose_by_parts(const Placement& placement, std::span<Routed> devices) {
  ScoredRows scored{pass_,    context_.training, scratch_.all_logits, *context_.documents,
                    devices_, context_.ids,      &placement};
  const StandIn* const stand_in = context_.stand_in;
  if (stand_in != nullptr) {
    scored.placement = pass_.layer < std::ssize(stand_in->placements)
                           ? &stand_in->placements[pass_.layer]
                           : nullptr;
  }
  parts_.choose(exec_.backend, exec_.threads, scored, devices);
}

void Router::mask_experts(Matrix x) {
  const Documents& documents = *context_.documents;
  if (!context_.domain_mask.empty()) {
    for (const std::int64_t domain : documents.domain) {
      const auto own =
          context_.domain_mask.subspan(std::max<std::int64_t>(domain, 0) * outputs_, outputs_);
      mask_.insert(mask_.end(), own.begin(), own.end());
    }
    return;
  }
  // A model that learns has pools only while it does.
  if (spec_.gate.pool.size == 0 || (spec_.learning && !context_.training)) return;

  const std::int64_t devices = x.rows / spec_.tokens;
  scorer_.for_each_chunk(devices, [&](const Chunk& chunk) {
    score(chunk, scorer_.logits(chunk, x), {spec_.gate.score, 0});
  });
  for (std::int64_t i = 0; i < devices; ++i) {
    spec_.gate.pool.add_masks(
        RandomStream(spec_.seed, Purpose::pool_size, pass_, index(devices_[i])), spec_.gate.top_k,
        documents, (i + 1) * spec_.tokens, scratch_.document_scores, mask_);
  }
  std::ranges::fill(scratch_.document_scores, 0);
}

void Router::route(Pass pass, Matrix x, const GateContext& context, const Placement& placement,
                   std::span<Routed> devices) {
  if (devices.empty()) return;
  pass_ = pass;
  context_ = context;
  devices_.clear();
  const std::int32_t offset = context.stand_in != nullptr ? index(context.stand_in->first) : 0;
  for (const Routed& routed : devices) devices_.push_back(DeviceId{index(routed.device) + offset});
  mask_.clear();
  scores_.resize(context.keep_scores ? x.rows * outputs_ : 0);
  if (context.training) scratch_.log_total.resize(x.rows);
  scorer_.begin(pass, x, context.training);
  if (context.documents != nullptr) {
    scratch_.document_scores.assign(context.documents->count() * outputs_, 0);
    mask_experts(x);
  }

  const bool fused = parts_.empty();
  scratch_.device_scores.assign(devices.size() * outputs_, 0);
  scratch_.all_logits.resize(fused ? 0 : x.rows * outputs_);
  scorer_.for_each_chunk(std::ssize(devices), [&](const Chunk& chunk) {
    const Matrix logits = scorer_.logits(chunk, x);
    if (!fused) keep_logits(chunk, logits);
    score(chunk, logits, fused ? spec_.selection() : kernels::Selection{spec_.gate.score, 0});
    if (fused) copy_choices(chunk, devices);
    add_to_devices(chunk);
  });
  if (!fused) choose_by_parts(placement, devices);
  if (spec_.shape.zero_experts == 0) return;
  for (Routed& routed : devices) routed.asked.mark_zero_experts(spec_.shape.experts);
}

void Router::count_loads(std::span<const Routed> devices, BalanceSums& balance) {
  if (devices.empty()) return;
  for (std::size_t i = 0; i < devices.size(); ++i) {
    balance.add_device(devices[i].asked,
                       std::span(scratch_.device_scores).subspan(i * outputs_, outputs_));
  }
  if (context_.training) {
    balancer_->observe(pass_, devices, *context_.documents, scratch_.document_scores,
                       scratch_.log_total, !context_.real.empty());
  }
}

void Router::backward(Matrix x, std::span<const std::int32_t> expert,
                      std::span<const float> grad_score, Matrix grad_x) {
  kernels::Selection chosen = spec_.selection();
  chosen.count = static_cast<int>(std::ssize(expert) / x.rows);
  const auto differentiate = [&](const Chunk& chunk, Matrix logits) {
    kernels::RouterBias router_bias = bias_of(chunk);
    if (context_.training) balancer_->add_loss_terms(router_bias);
    exec_.backend.choose_backward(logits, chosen, router_bias,
                                  &expert[chunk.first_row * chosen.count],
                                  &grad_score[chunk.first_row * chosen.count]);
    if (!context_.training || parts_.gradient().empty()) return;
    const Matrix of_parts = scratch_.factors.shape_like(logits);
    exec_.backend.upload(&parts_.gradient()[chunk.first_row * outputs_], of_parts);
    exec_.backend.add(logits, of_parts, logits);
  };
  scorer_.backward(x, std::cref(differentiate), grad_x);  // a copy would allocate
}

void Router::end_step() {
  if (balancer_) balancer_->nudge(parts_.bias());
  parts_.end_step();
}

}  // namespace switchyard
