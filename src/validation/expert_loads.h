#pragma once

// The loads that aiconfigurator's benchmark of a fused MoE kernel gives the GPU that it times.

#include "timings/benchmark_table.h"

namespace switchyard {

/// The rows of each of that GPU's experts: once if the load is balanced, else for several seeded
/// draws.
[[nodiscard]] std::vector<std::vector<double>> benchmark_loads(const ExpertsBenchmark& benchmark);

}  // namespace switchyard
