#include "sources/sources.h"

#include <fmt/core.h>

#include "core/error.h"
#include "routing/samplers.h"
#include "sources/custom_source.h"
#include "sources/trace_source.h"
#include "sources/trained_gate.h"

namespace switchyard {
namespace {

std::string file_name(const std::string& path) {
  return std::filesystem::path(path).filename().string();
}

}  // namespace

std::unique_ptr<Source> make_source(const Experiment& experiment, const ExecutionContext& exec) {
  const Settings& s = experiment.settings;
  const SamplerSettings sampler{static_cast<std::uint64_t>(s.seed),
                                s.model.experts,
                                s.model.layers,
                                s.devices,
                                s.routing.exponent,
                                s.routing.domains,
                                s.batch.sequence_length,
                                {s.routing.gate.expert_groups, s.routing.gate.groups_kept}};
  switch (s.routing.source) {
    case SourceName::gate: break;
    case SourceName::uniform: return uniform_sampler(sampler);
    case SourceName::zipf: return zipf_sampler(sampler);
    case SourceName::domains: return domain_sampler(sampler);
    case SourceName::trace: return trace_source(experiment);
    case SourceName::custom: return custom_source(experiment);
  }
  return s.has_routers() ? nullptr : std::make_unique<TrainedGate>(experiment, exec);
}

std::string describe_source(const Settings& settings) {
  const Settings::Routing& routing = settings.routing;
  switch (routing.source) {
    case SourceName::gate: break;
    case SourceName::uniform: return "uniform sampler";
    case SourceName::zipf: return fmt::format("zipf sampler, exponent {}", routing.exponent);
    case SourceName::domains:
      return fmt::format("domains sampler, {}, exponent {}", counted(routing.domains, "domain"),
                         routing.exponent);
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
