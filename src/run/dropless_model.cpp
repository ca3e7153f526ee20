#include "run/dropless_model.h"

#include "config/unresolved.h"

namespace switchyard {

std::optional<Settings> dropless_model(const Settings& run, const Settings& trained) {
  if (!run.record.divergence) return std::nullopt;
  Settings s = run;
  s.routing.gate = trained.routing.gate;
  s.routing.gate.second_threshold = 0;
  s.routing.gate.reroute_rounds = 0;
  s.capacity = {.factor = std::nullopt};
  if (s.exchange.format == DispatchFormat::padded) s.exchange.format = DispatchFormat::exact;
  s.record.divergence = false;
  const auto changes_output = [](const std::string& key) {
    return key == "capacity.factor" ||
           (key.starts_with("routing.") && key != "routing.jitter" && key != "routing.pool");
  };
  return differing_setting(run, s, changes_output) ? std::optional(s) : std::nullopt;
}

}  // namespace switchyard
