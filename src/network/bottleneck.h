#pragma once

// The bottleneck model: an exchange lasts as long as its busiest link, plus its longest latency.

#include <span>
#include <vector>

#include "network/exchange_cost.h"
#include "network/flows.h"

namespace switchyard {

struct DegradedLink {
  std::int32_t link = 0;
  double slowdown = 1;  ///< divides its bandwidth

  friend bool operator==(const DegradedLink&, const DegradedLink&) = default;
};

/// How long each link is busy with `loads`.
[[nodiscard]] std::vector<double> link_seconds(const Network& network, const ExchangeCost& cost,
                                               std::span<const Load> loads, Payload payload,
                                               std::span<const DegradedLink> degraded = {});

struct BusiestLink {
  LinkName name;
  double seconds = 0;
};

/// The first of the busiest; none if no link carries anything.
[[nodiscard]] BusiestLink busiest_link(const Network& network, std::span<const double> seconds);

/// The time of each block of `block` devices, where blocks exchange at once but do not wait for
/// each other: the busiest link that is attached to it, with all blocks' traffic on it, after a
/// start-up with the longest `latency` of its devices.
[[nodiscard]] std::vector<HopTime> block_times(const Network& network, const ExchangeCost& cost,
                                               std::span<const double> link_seconds,
                                               std::span<const double> latency, Payload payload,
                                               std::int32_t block);

/// Flows laid on the links.
struct Laid {
  Laid(const Network& network, std::span<const Flow> flows);

  std::vector<Load> loads;
  std::vector<double> latency;  ///< by sender: the longest
};

}  // namespace switchyard
