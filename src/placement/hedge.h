#pragma once

// Placing for loads that drift, and for replicas that do not share evenly.

#include "placement/drift.h"
#include "placement/optimizer.h"

namespace switchyard {

/// Rearranges the first of `tables` to lower the busiest device that is to be expected, while the
/// busiest under `loads` comes down to `most`. The result is no worse in that than any of them.
[[nodiscard]] SlotTable hedge(std::span<const SlotTable> tables, std::span<const double> loads,
                              const Drift& drift, const SlotRule& rule, double most);

/// An upper estimate of the busiest device's later load, for comparing tables.
[[nodiscard]] double expected_busiest(const SlotTable& table, std::span<const double> loads,
                                      const Drift& drift, const ReplicaRule& rule);

}  // namespace switchyard
