#include "sources/trace_source.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/error.h"
#include "kernels/cpu/cpu.h"
#include "routing/count_sampler.h"
#include "sources/trace_layout.h"

namespace switchyard {
namespace {

/// One layer of one device's tokens. A trace that comes round again is kept in memory if it fits,
/// or else a layer at a time, since resampling reads it in many short runs.
class TraceReader {
 public:
  explicit TraceReader(const Experiment& experiment)
      : trace_(experiment.inputs.at("routing.trace")),
        layout_(experiment, trace_),
        width_(trace_.shape().kind == TraceKind::ids ? experiment.settings.routing.gate.top_k
                                                     : trace_.shape().width),
        kept_(layout_.reuses()
                  ? cached_layers(layout_.used().count, experiment.settings.model.layers, width_)
                  : 0) {}

  /// [token, choice or expert]. There are weights if the trace has them.
  struct Rows {
    std::vector<float> values, weights;
  };

  [[nodiscard]] const Trace& trace() const { return trace_; }

  [[nodiscard]] Rows read(Pass pass, DeviceId device) const {
    Rows all;
    const auto append = [&](const Rows& from, TokenRun run) {
      for (const auto part : {&Rows::values, &Rows::weights}) {
        if ((from.*part).empty()) continue;
        const auto rows = std::span(from.*part).subspan(run.first * width_, run.count * width_);
        (all.*part).insert((all.*part).end(), rows.begin(), rows.end());
      }
    };
    const Rows* const whole = kept_.empty() ? nullptr : &whole_layer(pass.layer);
    for (const TokenRun run : layout_.runs(pass.step, device)) {
      if (whole != nullptr) {
        append(*whole, {run.first - layout_.used().first, run.count});
      } else {
        append(from_file(pass.layer, run), {0, run.count});
      }
    }
    return all;
  }

 private:
  [[nodiscard]] Rows from_file(std::int32_t layer, TokenRun run) const {
    const Slab box{{run.first, layer, 0}, {run.count, 1, width_}};
    return {trace_.values(box),
            trace_.shape().has_weights ? trace_.weights(box) : std::vector<float>()};
  }

  /// All threads are in the same layer.
  const Rows& whole_layer(std::int32_t layer) const {
    const std::lock_guard lock(mutex_);
    auto& [number, rows] = kept_[layer % kept_.size()];
    if (rows.values.empty() || number != layer)
      number = layer, rows = from_file(layer, layout_.used());
    return rows;
  }

  Trace trace_;
  TraceLayout layout_;
  std::int64_t width_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<std::int32_t, Rows>> kept_;
};

class IdSource final : public Source {
 public:
  explicit IdSource(const Experiment& experiment)
      : reader_(experiment), experts_(static_cast<float>(experiment.settings.model.experts)) {}

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    auto [ids, weights] = reader_.read(pass, device);
    weights.resize(ids.size(), 1.0F / static_cast<float>(out.top_k));
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] < -1 || ids[i] >= experts_)
        fail("{} changed during the run", reader_.trace().name());
      out.expert[i] = ExpertId{static_cast<std::int32_t>(ids[i])};
      out.score[i] = ids[i] < 0 ? 0 : weights[i];
      out.state[i] = ids[i] < 0 ? State::absent : State::wanted;
    }
  }
  [[nodiscard]] bool pads() const override { return true; }

 private:
  TraceReader reader_;
  float experts_;
};

/// Chooses as the gate does, always on the CPU.
class LogitSource final : public Source {
 public:
  explicit LogitSource(const Experiment& experiment)
      : reader_(experiment),
        spec_(experiment.layer_spec()),
        bias_(reader_.trace().bias()),
        balance_(experiment.settings.model.layers, BalanceSums(spec_.shape.experts)) {}

  void prepare(std::int64_t /*step*/) override {
    for (BalanceSums& sums : balance_) sums.clear();
  }

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    const std::int64_t experts = spec_.shape.experts;
    std::vector<float> scores = reader_.read(pass, device).values;
    std::vector<bool> padding(out.tokens);
    for (std::int32_t t = 0; t < out.tokens; ++t) padding[t] = std::isnan(scores[t * experts]);
    for (float& logit : scores) logit = std::isnan(logit) ? 0 : std::max(logit, kernels::kMasked);

    const kernels::Selection selection = spec_.selection();
    std::vector<std::int32_t> best(out.tokens * selection.count);
    std::vector<float> best_scores(best.size());
    std::vector<float> inverse_total(out.tokens);
    kernels::make_cpu_backend(kernels::Threads(1))
        ->choose({reinterpret_cast<std::byte*>(scores.data()), out.tokens, experts}, selection,
                 {.bias = bias_.empty() ? nullptr : &bias_[pass.layer * experts]},
                 {best.data(), best_scores.data(), inverse_total.data()});

    out.reset(out.tokens, out.top_k, spec_.spares());
    std::vector<double> sums(experts);
    for (std::int64_t t = 0; t < out.tokens; ++t) {
      if (!std::isfinite(inverse_total[t]))
        fail("{}: a token's logits in layer {} give it no score", reader_.trace().name(),
             pass.layer);
      out.take(t, &best[t * selection.count], &best_scores[t * selection.count], padding[t]);
      for (std::int64_t e = 0; e < experts && !padding[t]; ++e)
        sums[e] += scores[t * experts + e] * inverse_total[t];
    }
    const std::lock_guard lock(mutex_);
    balance_[pass.layer].add_device(out, sums);
  }

  [[nodiscard]] bool pads() const override { return true; }
  [[nodiscard]] const BalanceSums* balance(std::int32_t layer) const override {
    return &balance_[layer];
  }

 private:
  TraceReader reader_;
  LayerSpec spec_;
  std::vector<float> bias_;
  mutable std::mutex mutex_;
  mutable std::vector<BalanceSums> balance_;
};

}  // namespace

std::int64_t cached_layers(std::int64_t tokens, std::int64_t layers, std::int64_t width) {
  const std::int64_t fitting = (std::int64_t{1} << 26) / width / tokens;
  return fitting >= layers ? layers : std::min<std::int64_t>(fitting, 1);
}

std::unique_ptr<Source> trace_source(const Experiment& experiment) {
  const Settings& s = experiment.settings;
  const Trace trace(experiment.inputs.at("routing.trace"));
  if (trace.shape().kind == TraceKind::ids) return std::make_unique<IdSource>(experiment);
  if (trace.shape().kind == TraceKind::logits) return std::make_unique<LogitSource>(experiment);
  const std::vector<double> counts = trace.counts().sum(0, trace.shape().rows);
  return count_sampler(s.seed, std::span(counts).first(s.model.layers * s.model.experts),
                       s.model.experts, s.routing.gate.top_k,
                       {s.routing.gate.expert_groups, s.routing.gate.groups_kept});
}

}  // namespace switchyard
