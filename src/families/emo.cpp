// EMO, as its authors' code reads it. Its counts of experts and of choices include the shared ones.

#include "families/families.h"

namespace switchyard {

void read_emo(ConfigReader& config) {
  read_decoder(config);
  if (config.find({"num_experts_per_layer", "always_active_experts_per_layer"}) != nullptr) {
    refuse("{}: its layers differ in their experts; set the keys of [model] instead",
           config.origin());
  }
  if (const auto always = config.list("always_active_experts"); always && !always->empty())
    config.set("model.shared_experts", std::ssize(*always));
  for (const char* setting : {"model.experts", "routing.top_k"})
    config.set(setting, config.get(setting) - config.get("model.shared_experts"));
}

}  // namespace switchyard
