#pragma once

// The router's parts: their names, their own settings, and what they cannot be combined with.

#include "experiment/experiment.h"

namespace switchyard {

/// Once a model's rule is inherited. Refuses a part or a setting that this program lacks.
void derive_router(Experiment& experiment);
void check_router(const Experiment& experiment);
void note_router(Experiment& experiment);

}  // namespace switchyard
