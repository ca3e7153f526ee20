#pragma once

// What surrounds a fit: where the measured ranks were, and which points test it.

#include <span>
#include <string>
#include <vector>

#include "network/calibration.h"

namespace switchyard {

/// A node of more devices is a rack of several hosts.
inline constexpr std::int32_t kMostOnAHost = 16;

/// Sets `per_node` where it was not given, and returns notes. A host is a node, unless nodes are
/// too large to be hosts, as racks are; ranks then fill the nodes in order. Refuses a point that
/// the machine cannot hold, and asks where the evidence disagrees.
[[nodiscard]] std::vector<std::string> place_ranks(const Topology& machine,
                                                   std::span<Measurement> points);

/// Points to test a fit on.
struct Split {
  std::vector<bool> left_out;  ///< by point
  std::string description;
};

/// The largest run, if the others cross all of its tiers; otherwise every third size, if there are
/// enough.
[[nodiscard]] Split usual_split(Calibrator& calibrator, std::span<const Measurement> points);

}  // namespace switchyard
