#include "sources/trace_source.h"

#include <algorithm>

#include "core/error.h"
#include "routing/count_sampler.h"
#include "sources/trace_reader.h"

namespace switchyard {
namespace {

class IdSource final : public Source {
 public:
  explicit IdSource(const Experiment& experiment)
      : reader_(experiment), experts_(static_cast<float>(experiment.settings.router_outputs())) {}

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    auto [ids, weights, padding] = reader_.read(pass, device);
    weights.resize(ids.size(), 1.0F / static_cast<float>(out.width));
    out.reset(out.tokens, static_cast<std::int32_t>(ids.size() / out.tokens));
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] < -1 || ids[i] >= experts_)
        fail("{} changed during the run", reader_.trace().name());
      out.expert[i] = ExpertId{static_cast<std::int32_t>(ids[i])};
      out.score[i] = ids[i] < 0 ? 0 : weights[i];
      out.state[i] = ids[i] < 0 ? State::absent : State::wanted;
    }
    // Without a mask, padding is whatever has no expert.
    for (std::int64_t t = 0; t < out.tokens; ++t) {
      const auto own = std::span(ids).subspan(t * out.width, out.width);
      if (padding.empty() ? std::ranges::max(own) < 0 : padding[t] != 0) out.pad(t);
    }
  }
  [[nodiscard]] bool pads() const override { return true; }

 private:
  TraceReader reader_;
  float experts_;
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
  if (trace.shape().kind == TraceKind::logits) return logit_source(experiment);
  const std::vector<double> counts = trace.counts().sum(0, trace.shape().rows);
  return count_sampler(s.seed,
                       std::span(counts).first(std::size_t(s.model.layers) * s.router_outputs()),
                       s.router_outputs(), s.routing.gate.top_k,
                       {s.routing.gate.expert_groups, s.routing.gate.groups_kept});
}

}  // namespace switchyard
