#include "run/dropless_model.h"

#include "config/unresolved.h"
#include "core/error.h"
#include "routers/registry.h"

namespace switchyard {

std::optional<Settings> dropless_model(const Settings& run, const Settings& trained) {
  if (!run.record.divergence) return std::nullopt;
  Settings s = run;
  s.routing.gate = trained.routing.gate.after_training();
  // A router that this program lacks cannot be the reference.
  if (!is_built_in(s.routing.gate.rule) && !added_routers().contains(s.routing.gate.rule)) {
    refuse(
        "record.divergence compares with the checkpoint's own router, \"{}\", which this program "
        "lacks; set it to false",
        s.routing.gate.rule);
  }
  s.routing.gate.second_threshold = 0;
  s.routing.gate.reroute_rounds = 0;
  s.capacity = {.factor = std::nullopt};
  if (s.exchange.format == DispatchFormat::padded) s.exchange.format = DispatchFormat::exact;
  s.record.divergence = false;
  const auto changes_output = [](const std::string& key) {
    return key == "capacity.factor" ||
           (key.starts_with("rout") && key != "routing.jitter" && key != "routing.input_dropout" &&
            key != "routing.exploration");
  };
  return differing_setting(run, s, changes_output) ? std::optional(s) : std::nullopt;
}

}  // namespace switchyard
