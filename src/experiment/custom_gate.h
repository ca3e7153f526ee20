#pragma once

#include "experiment/experiment.h"
#include "switchyard/switchyard.h"

namespace switchyard {

/// By name: those that the program was given through `add_gate`.
[[nodiscard]] std::map<std::string, Gate>& custom_gates();

/// Refuses an experiment whose gate this program lacks.
void check_custom_gate(const Experiment& experiment);

}  // namespace switchyard
