#pragma once

#include <memory>

#include "experiment/experiment.h"
#include "routing/source.h"

namespace switchyard {

/// Routes with the gate of `routing.custom`, and refuses what that gets wrong.
[[nodiscard]] std::unique_ptr<Source> custom_source(const Experiment& experiment);

}  // namespace switchyard
