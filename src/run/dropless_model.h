#pragma once

#include <optional>

#include "config/settings.h"

namespace switchyard {

/// The settings of the model that an `infer` run is compared with: no drops, and the gate that it
/// was `trained` with. None if no comparison is recorded, or if the run is that model itself.
[[nodiscard]] std::optional<Settings> dropless_model(const Settings& run, const Settings& trained);

}  // namespace switchyard
