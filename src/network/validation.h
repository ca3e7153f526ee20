#pragma once

// What surrounds a fit: where the measured ranks were, and which points test it.

#include <span>
#include <string>
#include <vector>

#include "network/calibration.h"

namespace switchyard {

/// Sets each point's `per_node`, and refuses one that the machine cannot hold. If `per_node` is 0,
/// a host is a node wherever the machine has enough of them, unless its nodes are too large to be
/// hosts, as racks are; ranks then fill the nodes in order.
void place_ranks(const Topology& machine, std::int32_t per_node, std::span<Measurement> points);

/// Points to test a fit on.
struct Split {
  std::vector<bool> left_out;  ///< by point
  std::string description;
};

/// The largest run, if the others cross all of its tiers; otherwise every third size, if there are
/// enough.
[[nodiscard]] Split usual_split(Calibrator& calibrator, std::span<const Measurement> points);

}  // namespace switchyard
