#include "experiment/experiment.h"

#include <algorithm>

#include "config/job_sizes.h"
#include "core/blocks.h"
#include "core/error.h"
#include "cost/moves.h"
#include "placement/policies.h"
#include "routers/registry.h"

namespace switchyard {
namespace {

SlotTable table_for(const Experiment& experiment, std::int32_t layer) {
  const Settings& s = experiment.settings;
  const std::int32_t group = s.placement.ep_size;
  switch (s.placement.policy) {
    case Policy::optimized:
    case Policy::contiguous: return place_contiguous(s.model.experts, group);
    case Policy::round_robin: return place_round_robin(s.model.experts, group);
    case Policy::random:
      return place_random(s.model.experts, group,
                          RandomStream(s.seed, Purpose::placement, {0, layer}));
    case Policy::file: break;
  }
  return experiment.placement_tables[experiment.placement_tables.size() == 1 ? 0 : layer];
}

}  // namespace

std::string Experiment::cite(const std::string& key) const {
  const auto place = places.find(key);
  const auto value = find_setting(key, origin).get(settings);
  return fmt::format("{}: {} = {}", place == places.end() ? origin : place->second, name_of(key),
                     value ? value->toml() : "\"\"");
}

bool Experiment::adapts() const {
  return settings.routing.gate.adapt && scores == Scores::all &&
         std::ranges::any_of(parts_for(layer_spec().gate),
                             [](const RouterPart& part) { return bool(part.count); });
}

CostSpec Experiment::cost_spec() const {
  CostSpec spec = switchyard::cost_spec(settings, topology);
  spec.libraries = libraries;
  spec.ragged = ragged_width > 0 || settings.model.zero_experts > 0;
  return spec;
}

JobSpec Experiment::job_spec() const { return switchyard::job_spec(settings, cost_spec()); }

LayerSpec Experiment::layer_spec() const {
  LayerSpec spec = switchyard::layer_spec(settings, topology.node_size());
  if (settings.mode == Mode::train) spec.learning = learning_of(settings, topology);
  return spec;
}

ModelSpec Experiment::validation_spec() const {
  LayerSpec spec = layer_spec();
  spec.capacity.factor = settings.eval_factor;
  spec.capacity.slots = 0;
  spec.gate.second_threshold = 0;
  if (spec.exchange.format == DispatchFormat::padded) spec.exchange.format = DispatchFormat::exact;
  return switchyard::model_spec(settings, spec, vocabulary);
}

ModelSpec Experiment::model_spec() const {
  ModelSpec spec = switchyard::model_spec(settings, layer_spec(), vocabulary);
  spec.pair_end = pair_end;
  spec.pads = has_pairs || (settings.schedules() && settings.batch.imbalance > 0);
  return spec;
}

std::vector<std::string> Experiment::balance_scopes() const {
  std::vector<std::string> scopes = {"sequence", "local", "global"};
  for (const Tier& tier : topology.tiers) scopes.push_back(tier.name);
  return scopes;
}

ReplicaRule Experiment::replica_rule() const {
  if (settings.placement.replica == Replica::solver) return {.solved = true};
  if (settings.placement.replica == Replica::sglang_first)
    return earlier_sglang_rule(topology.node_size());
  if (settings.placement.replica == Replica::sglang) return sglang_rule(topology.node_size());
  return {settings.placement.replica == Replica::near ? unit_sizes(topology)
                                                      : std::vector<std::int32_t>()};
}

Placement Experiment::placement_of(SlotTable table) const {
  return {std::move(table), settings.devices, settings.placement.ep_size, settings.model.experts,
          replica_rule()};
}

Placement Experiment::placement(std::int32_t layer) const {
  return placement_of(table_for(*this, layer));
}

std::vector<Placement> Experiment::placements() const {
  std::vector<Placement> all;
  all.reserve(settings.model.layers);
  for (std::int32_t layer = 0; layer < settings.model.layers; ++layer)
    all.push_back(placement(layer));
  return all;
}

std::int32_t Experiment::slots_per_device() const {
  const std::int32_t slots = settings.optimizes() ? settings.placement.slots : 0;
  auto most = static_cast<std::int32_t>(
      divide_up(std::max(settings.model.experts, slots), settings.placement.ep_size));
  for (const SlotTable& table : placement_tables) most = std::max(most, table.slots());
  return most;
}

}  // namespace switchyard
