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
       s.model.experts / gate.expert_groups * gate.groups_kept < gate.top_k)) {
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

void keep_recorded_settings(Experiment& x, const Settings& recorded) {
  std::vector<std::string> others;
  const auto keep = [&](const char* key, auto& field, const auto& value) {
    if (field == value || x.was_given(key) || !x.places.contains(key)) return;
    others.push_back(fmt::format("{} = {}", key, value_of(x.settings, key)));
    field = value;
  };
  Settings& s = x.settings;
  GateRule& gate = s.routing.gate;
  const GateRule& theirs = recorded.routing.gate;
  keep("routing.score", gate.score, theirs.score);
  keep("routing.normalize", gate.weighting.normalize, theirs.weighting.normalize);
  keep("routing.scale", gate.weighting.scale, theirs.weighting.scale);
  keep("routing.expert_groups", gate.expert_groups, theirs.expert_groups);
  keep("routing.groups_kept", gate.groups_kept, theirs.groups_kept);
  keep("balance.method", s.balance.method, recorded.balance.method);
  keep("balance.scope", s.balance.scope, recorded.balance.scope);
  keep("balance.weight", s.balance.weight, recorded.balance.weight);
  keep("whole.window", s.whole.window, recorded.whole.window);
  keep("whole.window_layers", s.whole.window_layers, recorded.whole.window_layers);
  if (others.empty()) return;
  x.notes.push_back(
      fmt::format("the result's recorded settings are kept; a new run of its model would have {}",
                  joined(others, ", ")));
}

}  // namespace switchyard
