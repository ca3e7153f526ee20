#pragma once

#include "families/families.h"

namespace switchyard {

/// Reads a decoder-only MoE model.
void read_decoder(ConfigReader& config, const Family& family);

/// Of all shared experts together. They count as so many routed ones, if they can.
void set_shared_width(ConfigReader& config, std::int64_t width);

}  // namespace switchyard
