#pragma once

#include "families/families.h"

namespace switchyard {

/// A letter of `mixer` for each of the config's layers.
[[nodiscard]] std::string read_mixer_kinds(const ConfigReader& config, const Family& family);

/// The attention that runs here, and all that the full model has.
void read_mixers(ConfigReader& config, const Family& family);

}  // namespace switchyard
