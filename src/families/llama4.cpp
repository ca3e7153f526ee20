// Llama 4 Scout and Maverick.

#include "families/families.h"

namespace switchyard {

void read_llama4(ConfigReader& config) {
  read_decoder(config, {.shared_experts = 1, .sigmoid = true});
  config.set("routing.weight_on", "input");
}

}  // namespace switchyard
