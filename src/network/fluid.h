#pragma once

#include <span>
#include <vector>

#include "network/bottleneck.h"

namespace switchyard {

enum class NetworkModel : std::uint8_t { bottleneck, fluid };

/// The fluid model: all flows start together and share links max-min fairly until they end.
/// Returns when each arrives, latency included.
///
/// A link takes `link_seconds` for all that it carries, as in the bottleneck model, so both know
/// the same efficiencies and costs. `tolerance` is the error of the last arrival, as a share of it.
[[nodiscard]] std::vector<double> fluid_arrivals(const Network& network,
                                                 std::span<const Flow> flows,
                                                 std::span<const double> link_seconds,
                                                 double tolerance);

/// Refuses more messages than the fluid model takes.
void check_fluid_flows(double flows);

}  // namespace switchyard
