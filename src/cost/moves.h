#pragma once

#include "network/flows.h"
#include "placement/placement.h"
#include "topology/topology.h"

namespace switchyard {

/// The sizes of a device and of each tier's unit, for `nearest`.
[[nodiscard]] std::vector<std::int32_t> unit_sizes(const Topology& topology);

/// The messages that turn one placement into another, with amounts in experts. A device fetches
/// each expert that is new to it from the least busy of the nearest copies in its group.
[[nodiscard]] std::vector<Flow> expert_moves(const Topology& topology, const Placement& before,
                                             const Placement& after);

}  // namespace switchyard
