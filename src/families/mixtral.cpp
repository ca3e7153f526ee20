// Mixtral.

#include "families/families.h"

namespace switchyard {

void read_mixtral(ConfigReader& config) { read_decoder(config, {.normalizes = true}); }

}  // namespace switchyard
