#include <cmath>
#include <deque>

#include "core/error.h"
#include "kernels/cpu/cpu.h"
#include "sources/trace_reader.h"

namespace switchyard {
namespace {

/// Chooses as the gate does, always on the CPU.
class LogitSource final : public Source {
 public:
  explicit LogitSource(const Experiment& experiment)
      : reader_(experiment),
        spec_(experiment.layer_spec()),
        experts_(spec_.shape.router_outputs()),
        sequence_length_(experiment.settings.batch.sequence_length),
        balance_(experiment.settings.model.layers, BalanceSums(experts_)) {
    const std::vector<float> bias = reader_.trace().bias();
    for (std::size_t layer = 0; layer < balance_.size(); ++layer) {
      const auto own = bias.empty() ? std::span<const float>()
                                    : std::span(bias).subspan(layer * experts_, experts_);
      parts_.emplace_back(spec_.parts()).remember({{own.begin(), own.end()}, {}});
    }
  }

  void prepare(std::int64_t /*step*/, std::span<const Placement> placements) override {
    placements_ = placements;
    for (BalanceSums& sums : balance_) sums.clear();
  }

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    const auto backend = kernels::make_cpu_backend(kernels::Threads(1));
    RouterParts& parts = parts_[pass.layer];
    std::vector<float> logits = reader_.read(pass, device).values;
    std::vector<bool> padding(out.tokens);
    for (std::int64_t t = 0; t < out.tokens; ++t) padding[t] = std::isnan(logits[t * experts_]);
    for (float& logit : logits) logit = std::isnan(logit) ? 0 : std::max(logit, kernels::kMasked);
    const bool pools = spec_.gate.pool.size != 0;
    const Documents documents = pools || !parts.empty()
                                    ? reader_.documents(pass, device, sequence_length_,
                                                        [&](std::int64_t t) { return padding[t]; })
                                    : Documents();

    kernels::RouterBias steering;
    if (!parts.bias().empty()) steering.bias = parts.bias().data();
    std::vector<float> masks;
    if (pools) {
      const Scored free = score(*backend, pass, logits, steering);
      std::vector<double> sums(documents.count() * experts_);
      for (std::int64_t t = 0; t < out.tokens; ++t)
        free.add_shares(t, &sums[std::int64_t{documents.of_row[t]} * experts_]);
      spec_.gate.pool.add_masks(RandomStream(spec_.seed, Purpose::pool_size, pass, index(device)),
                                spec_.gate.top_k, documents, out.tokens, sums, masks);
      steering.document = documents.of_row.data();
      steering.mask = masks.data();
    }
    const Scored scored = score(*backend, pass, logits, steering);

    if (parts.empty()) {
      const std::int64_t count = spec_.selection().count;
      out.reset(out.tokens, out.width, spec_.spares());
      for (std::int64_t t = 0; t < out.tokens; ++t) {
        out.take(t, &scored.best[t * count], &scored.best_scores[t * count]);
        if (padding[t]) out.pad(t);
      }
    } else {
      for (std::size_t i = 0; i < logits.size() && pools; ++i)
        logits[i] += masks[std::size_t(documents.of_row[i / experts_]) * experts_ + i % experts_];
      Routed routed{.device = device, .asked = {}, .kept = {}, .plan = {}};
      parts.choose(*backend, kernels::Threads(1),
                   {pass,
                    false,
                    logits,
                    documents,
                    {&device, 1},
                    {},
                    placements_.empty() ? nullptr : &placements_[pass.layer]},
                   {&routed, 1});
      out = std::move(routed.asked);
    }

    std::vector<double> sums(experts_);
    for (std::int64_t t = 0; t < out.tokens; ++t) {
      if (!padding[t]) scored.add_shares(t, sums.data());
    }
    const std::lock_guard lock(mutex_);
    balance_[pass.layer].add_device(out, sums);
  }

  [[nodiscard]] bool pads() const override { return true; }
  const BalanceSums* settle(Pass pass, Transport& transport) override {
    balance_[pass.layer].parts_loss =
        parts_[pass.layer].settle(pass, transport, kernels::Threads(1));
    parts_[pass.layer].end_step();
    return &balance_[pass.layer];
  }

 private:
  struct Scored {
    std::vector<float> scores, inverse_totals, best_scores;
    std::vector<std::int32_t> best;

    /// A token's scores, scaled to sum to 1.
    void add_shares(std::int64_t token, double* sums) const {
      const std::size_t experts = scores.size() / inverse_totals.size();
      for (std::size_t e = 0; e < experts; ++e)
        sums[e] += scores[token * experts + e] * inverse_totals[token];
    }
  };

  [[nodiscard]] Scored score(kernels::Backend& backend, Pass pass, const std::vector<float>& logits,
                             const kernels::RouterBias& steering) const {
    const kernels::Selection selection = spec_.selection();
    const std::int64_t tokens = std::ssize(logits) / experts_;
    Scored out{logits, std::vector<float>(tokens), std::vector<float>(tokens * selection.count),
               std::vector<std::int32_t>(tokens * selection.count)};
    backend.choose({reinterpret_cast<std::byte*>(out.scores.data()), tokens, experts_}, selection,
                   steering, {out.best.data(), out.best_scores.data(), out.inverse_totals.data()});
    if (!std::ranges::all_of(out.inverse_totals, [](float x) { return std::isfinite(x); }))
      fail("{}: a token's logits in layer {} give it no score", reader_.trace().name(), pass.layer);
    return out;
  }

  TraceReader reader_;
  LayerSpec spec_;
  std::int32_t experts_, sequence_length_;
  std::span<const Placement> placements_;
  mutable std::deque<RouterParts> parts_;
  mutable std::mutex mutex_;
  mutable std::vector<BalanceSums> balance_;
};

}  // namespace

std::unique_ptr<Source> logit_source(const Experiment& experiment) {
  return std::make_unique<LogitSource>(experiment);
}

}  // namespace switchyard
