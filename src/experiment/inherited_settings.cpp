#include "experiment/inherited_settings.h"

#include "core/error.h"

namespace switchyard {

void drop_unfitting_settings(Experiment& x) {
  Settings& s = x.settings;
  GateRule& gate = s.routing.gate;
  const auto inherited = [&](const char* key) {
    return x.places.contains(key) && !x.was_given(key);
  };
  if (x.samples && inherited("routing.expert_groups") &&
      (s.model.experts % gate.expert_groups != 0 ||
       s.router_outputs() / gate.expert_groups * gate.groups_kept < gate.top_k)) {
    x.notes.push_back(fmt::format(
        "the model's {} expert groups do not fit top {} of {}, so tokens are not limited to any",
        gate.expert_groups, gate.top_k, counted(s.model.experts, "expert")));
    gate.expert_groups = gate.groups_kept = 1;
  }
  if (x.samples && !x.was_given("routing.groups_kept"))
    gate.groups_kept = std::min(gate.groups_kept, gate.expert_groups);

  if (inherited("balance.scope") &&
      std::ranges::count(x.balance_scopes(), folded(s.balance.scope), folded) == 0) {
    x.notes.push_back(fmt::format(
        "the model was balanced over each \"{}\", a tier that {} lacks, so it is costed "
        "as local; set balance.scope",
        printable(s.balance.scope), x.topology.name));
    s.balance.scope = "local";
  }
}

RecordedSettings::RecordedSettings(std::optional<Settings> recorded)
    : recorded_(std::move(recorded)) {}

std::optional<Node> RecordedSettings::instead_of(const Node& inherited) {
  if (!recorded_) return inherited;
  const Setting& setting = find_setting(inherited.key, inherited.where);
  Settings fresh;
  setting.codec.read(inherited, fresh);
  const std::string value = value_of(fresh, inherited.key);
  if (value == value_of(*recorded_, inherited.key)) return inherited;
  others_.push_back(fmt::format("{} = {}", inherited.key, value));
  const std::optional<Node> kept = setting.get(*recorded_);
  return kept ? std::optional(Node{kept->value, inherited.key, inherited.where}) : std::nullopt;
}

void RecordedSettings::finish(Experiment& x) {
  if (!recorded_) return;
  for (const char* key : {"balance.method", "balance.scope", "balance.weight"}) {
    const Setting& setting = find_setting(key, x.origin);
    const std::optional<Node> now = setting.get(x.settings);
    if (!now || x.was_given(key)) continue;
    if (const auto kept = instead_of({now->value, key, x.origin}))
      setting.codec.read(*kept, x.settings);
  }
  if (others_.empty()) return;
  x.notes.push_back(
      fmt::format("the result's recorded settings are kept; a new run of its model would have {}",
                  joined(others_, ", ")));
}

}  // namespace switchyard
