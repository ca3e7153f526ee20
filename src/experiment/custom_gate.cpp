#include "experiment/custom_gate.h"

#include "core/error.h"

namespace switchyard {
std::map<std::string, Gate>& custom_gates() {
  static std::map<std::string, Gate> gates;
  return gates;
}

void check_custom_gate(const Experiment& x) {
  if (custom_gates().contains(x.settings.routing.custom)) return;
  std::vector<std::string> names;
  for (const auto& gate : custom_gates()) names.push_back(gate.first);
  refuse("{}, but this program has {}", x.cite("routing.custom"),
         names.empty() ? "no gate of its own; run the one that adds it with add_gate"
                       : "only the gates " + joined(names, ", "));
}

}  // namespace switchyard
