#pragma once

// From a layer's messages to the time that dispatch and combine take on each device.

#include "cost/traffic.h"

namespace switchyard {

struct Transit {
  /// [hop][direction][device], a chunk. Of hops that run at once, the last has the time of all.
  std::vector<std::array<std::vector<double>, 2>> seconds;
  BusiestLink busiest;  ///< with its time for all chunks
  ExchangePattern pattern;
};

/// `relayed` are the hops after the first.
[[nodiscard]] Transit transit_of(const Network& network, const CostSpec& spec,
                                 LayerTraffic& traffic, std::span<const HopTraffic> relayed,
                                 bool with_padding, std::span<const DegradedLink> degraded);

}  // namespace switchyard
