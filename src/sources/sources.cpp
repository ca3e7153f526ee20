#include "sources/sources.h"

#include <fmt/core.h>

#include <cmath>

#include "config/job_sizes.h"
#include "core/error.h"
#include "routing/samplers.h"
#include "sources/custom_source.h"
#include "sources/routing_fit.h"
#include "sources/scheduled_source.h"
#include "sources/trace_source.h"
#include "sources/trained_gate.h"

namespace switchyard {
namespace {

std::string file_name(const std::string& path) {
  return std::filesystem::path(path).filename().string();
}

/// Where a micro-batch has fewer tokens than its devices have room for, the rest is padding.
class PartlyFilled final : public Source {
 public:
  PartlyFilled(std::unique_ptr<Source> full, const Settings& settings)
      : full_(std::move(full)),
        tokens_(routed_tokens(settings)),
        limited_(!settings.capacity.dropless()),
        no_sums_(settings.router_outputs()) {}

  void prepare(std::int64_t step, std::span<const Placement> placements) override {
    full_->prepare(step, placements);
  }
  const BalanceSums* settle(Pass pass, Transport& transport) override {
    // The full batch's sums would count the tokens that are cut.
    const BalanceSums* full = full_->settle(pass, transport);
    if (full != nullptr) no_sums_.parts_loss = full->parts_loss;
    return &no_sums_;
  }
  void route(Pass pass, DeviceId device, Assignments& out) const override {
    full_->route(pass, device, out);
    const auto before = [&](std::int32_t d) { return std::llround(std::ceil(d * tokens_ - 1e-9)); };
    const std::int64_t real = before(index(device) + 1) - before(index(device));
    for (std::int64_t token = real; token < out.tokens; ++token) out.pad(token);
  }
  [[nodiscard]] bool pads() const override { return limited_ || full_->pads(); }

 private:
  std::unique_ptr<Source> full_;
  double tokens_;
  bool limited_;
  BalanceSums no_sums_;
};

std::unique_ptr<Source> named_source(const Experiment& experiment, const ExecutionContext& exec) {
  const Settings& s = experiment.settings;
  const SamplerSettings sampler{static_cast<std::uint64_t>(s.seed),
                                s.router_outputs(),
                                s.model.layers,
                                s.devices,
                                s.routing.exponent,
                                s.routing.domains,
                                s.batch.sequence_length,
                                {s.routing.gate.expert_groups, s.routing.gate.groups_kept}};
  switch (s.routing.source) {
    case SourceName::gate: break;
    case SourceName::uniform: return uniform_sampler(sampler);
    case SourceName::balanced: return balanced_sampler(sampler, experiment.choice_width());
    case SourceName::zipf: return zipf_sampler(sampler);
    case SourceName::domains: return domain_sampler(sampler);
    case SourceName::fitted:
      return fitted_sampler(
          sampler, s.routing.gate.top_k, *routing_fit(experiment, exec.threads),
          {s.batch.domains == Mixture::one, s.routing.drift_steps * s.batches_a_step(),
           kProfilingStep * std::int64_t{s.batches_a_step()}},
          exec.threads);
    case SourceName::trace: return trace_source(experiment);
    case SourceName::custom: return custom_source(experiment);
  }
  return s.has_routers() ? nullptr : std::make_unique<TrainedGate>(experiment, exec);
}

}  // namespace

std::unique_ptr<Source> make_source(const Experiment& experiment, const ExecutionContext& exec) {
  const Settings& s = experiment.settings;
  std::unique_ptr<Source> source = named_source(experiment, exec);
  if (source && s.schedules() && !s.has_trained_gate())
    source = scheduled_source(std::move(source), experiment, exec);
  if (!source || routed_tokens(s) == s.batch.tokens_per_device) return source;
  return std::make_unique<PartlyFilled>(std::move(source), s);
}

std::string describe_source(const Settings& settings) {
  const Settings::Routing& routing = settings.routing;
  switch (routing.source) {
    case SourceName::gate: break;
    case SourceName::uniform: return "uniform sampler";
    case SourceName::balanced: return "balanced sampler, which forces even loads";
    case SourceName::zipf: return fmt::format("zipf sampler, exponent {}", routing.exponent);
    case SourceName::domains:
      return fmt::format("domains sampler, {}, exponent {}", counted(routing.domains, "domain"),
                         routing.exponent);
    case SourceName::fitted:
      return "sampler fitted to " + file_name(routing.trace) +
             (routing.drift_steps > 0 ? ", drifting" : "");
    case SourceName::custom: return "custom gate " + routing.custom;
    case SourceName::trace:
      return "trace " + file_name(routing.trace) + (routing.resample ? ", resampled" : "");
  }
  const std::string gate =
      settings.mode == Mode::train   ? "gate that learns"
      : settings.mode == Mode::infer ? "the model " + file_name(routing.checkpoint)
      : settings.has_routers()       ? "untrained gate"
                                     : "trained gate " + file_name(routing.checkpoint);
  if (settings.batch.corpus.empty()) return gate + " on random activations";
  return fmt::format("{} on the text of {}{}", gate, file_name(settings.batch.corpus),
                     settings.batch.domains == Mixture::one ? ", one domain a device" : "");
}

}  // namespace switchyard
