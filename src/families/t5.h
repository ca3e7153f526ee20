#pragma once

#include "families/config_reader.h"

namespace switchyard {

void read_t5(ConfigReader& config);
void read_switch_transformers(ConfigReader& config);

}  // namespace switchyard
