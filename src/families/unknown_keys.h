#pragma once

// Keys that may shape a model, and that are not understood.

#include "families/config_reader.h"

namespace switchyard {

/// Refuses any of these that is turned on, unless `setting` is settled.
void refuse_keys(ConfigReader& config, ConfigReader::Keys keys, const char* setting);

/// The same for every key that is not a usual one, and whose name speaks of the model's shape.
void refuse_unknown_keys(ConfigReader& config);

/// For a known family, once it is read. A key that may shape the model, and that nothing has looked
/// at, is refused if it speaks of the experts' size, and otherwise noted.
void check_unread_keys(ConfigReader& config);

}  // namespace switchyard
