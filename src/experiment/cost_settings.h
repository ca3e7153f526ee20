#pragma once

// The settings that choose a model of time: the kernels' and the exchange library's.

#include "experiment/experiment.h"

namespace switchyard {

/// `recorded` is that of a result that is repeated or resumed.
void derive_cost_settings(Experiment& experiment, std::optional<KernelTimes> recorded);

/// Reads the library that the user chose, if any, and gives it `sms` unless that is 0.
[[nodiscard]] Libraries libraries_on(const Topology& topology, const std::optional<Input>& chosen,
                                     std::int32_t sms);
/// Those that a result was made with.
[[nodiscard]] Libraries libraries_of(const Result& result, const Topology& topology);

}  // namespace switchyard
