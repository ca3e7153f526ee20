#pragma once

// Where what a preset, a config, a trace or a checkpoint brings must give way. Each says so in a
// note, and leaves alone what the user gave.

#include "experiment/experiment.h"

namespace switchyard {

/// To sizes and a topology that it does not fit.
void drop_unfitting_settings(Experiment& x);

/// To a result that is repeated or resumed, from a release that did not bring it.
void keep_recorded_settings(Experiment& x, const Settings& recorded);

}  // namespace switchyard
