#include "tools/job_trials.h"

#include "config/job_sizes.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "experiment/placing_rule.h"
#include "run/modes.h"

namespace switchyard {

const RoutingSamples& JobTrials::samples_of(const Experiment& experiment) {
  const Settings& s = experiment.settings;
  std::string key =
      fmt::format("{} {} {} {} {} {}", s.devices, s.model.layers, routed_tokens(s),
                  s.batch.sequence_length, experiment.slots_per_device(), experiment.ragged_width);
  for (const char* name :
       {"routing.source", "parallel.expert", "parallel.expert_tensor", "parallel.node_devices",
        "exchange.library", "exchange.wire", "capacity.factor", "placement.policy"})
    key += ' ' + value_of(s, name);
  // How many replicas fit depends on all else that a device holds.
  if (s.optimizes()) key += fmt::format(" {}", placing_rule(experiment).slots.shelves.slots);
  auto found = samples_.find(key);
  if (found == samples_.end())
    found = samples_.emplace(key, sample_routing(experiment, job_)).first;
  return found->second;
}

JobTrial JobTrials::simulated(const UnresolvedConfig& unresolved, bool rough) {
  constexpr double kRoughChoices = 4e6, kMostRoughLayers = 12;
  check_interrupt();
  Experiment experiment = resolve(unresolved);
  Settings& s = experiment.settings;
  JobTrial trial{unresolved, s, experiment.notes, {}, 0, {}};
  s.record = {};
  FullModel model(experiment.job_spec(), experiment.machine);
  if (rough) {
    const double choices =
        1.0 * s.devices * (s.batch.tokens_per_device * s.routing.gate.top_k + s.model.experts);
    const double layers = std::clamp(kRoughChoices / choices, 2.0, kMostRoughLayers);
    s.model.layers = std::min(s.model.layers, static_cast<std::int32_t>(layers));
  }
  const RoutingSamples& samples = samples_of(experiment);
  if (!rough) {
    for (const std::int32_t width : model.even_routing().missing(samples))
      model.even_routing().add(width, samples_of(forced_even(experiment, width)));
  }
  trial.step = model.step(samples, 0);
  trial.drop_rate = samples.drop_rate;
  trial.chunk_blocks = split_blocks(model.job());
  return trial;
}

const JobTrial* JobTrials::roughly(const UnresolvedConfig& unresolved) {
  const auto [entry, fresh] = trials_.try_emplace(unresolved.toml());
  std::optional<JobTrial>& trial = entry->second;
  try {
    if (fresh) trial = simulated(unresolved, true);
  } catch (const Error& error) {
    if (error.cause() != Cause::bad_input) throw;
    if (first_refusal_.empty()) first_refusal_ = error.what();
  }
  return trial ? &*trial : nullptr;
}

JobTrial JobTrials::fully(const UnresolvedConfig& unresolved) {
  return simulated(unresolved, false);
}

std::vector<const JobTrial*> JobTrials::rough_ones() const {
  std::vector<const JobTrial*> all;
  for (const auto& [text, trial] : trials_) {
    if (trial) all.push_back(&*trial);
  }
  return all;
}

}  // namespace switchyard
