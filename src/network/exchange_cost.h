#pragma once

// A library on a machine: what its links then cost, and how long an exchange takes to start.

#include "network/library.h"
#include "topology/network.h"

namespace switchyard {

/// Of the first or the second tier. A calibrated latency includes the start-up of the library that
/// was measured, so a usual value takes its place.
[[nodiscard]] double link_latency(const Topology& topology, Reach reach);

/// Of a tier's links under a library. A calibrated one has a library's loss in it already.
[[nodiscard]] double efficiency_under(const Topology& topology, std::size_t tier,
                                      double of_library);

/// The libraries of a job. Without one, the topology's own figures stand as they are.
struct Libraries {
  std::optional<Library> exchange;     ///< dispatch and combine
  std::optional<Library> collectives;  ///< all else

  /// `chosen` replaces the topology's. One without collectives works beside `nccl`, if the topology
  /// names any library. A calibrated topology's figures already are those of `nccl`.
  [[nodiscard]] static Libraries on(const Topology& topology, std::optional<Library> chosen = {});
};

/// What a library needs to know of an exchange.
struct ExchangeScope {
  Reach reach = Reach::node;
  std::int32_t ranks = 1;
  std::int32_t experts = 0;  ///< 0 if unknown
};

/// The bytes that one unit of a link's load stands for, and those of one token.
struct Payload {
  double unit_bytes = 1;
  double row_bytes = 2 * 7168;  ///< where bytes are not tokens, as if they were DeepSeek-V3's
};

/// One hop of an exchange, as far as the bottleneck model needs it.
struct HopLoad {
  HopLoad(const Network& network, std::span<const Load> loads, double longest_latency);

  std::vector<Load> busiest;   ///< by tier
  double latency;              ///< the topology's own, of the longest way
  std::optional<Reach> reach;  ///< none if nothing moves
};

/// One direction of an exchange.
struct Leg {
  std::vector<HopLoad> hops;
  Payload payload;
};

/// The time of a hop, or of several.
struct HopTime {
  double start_up = 0, moving = 0;

  [[nodiscard]] double seconds() const { return moving + start_up; }
};

struct ExchangeCost {
  ExchangeCost(const Topology& topology, const std::optional<Library>& library,
               ExchangeScope scope);

  /// `latency` is the topology's, of the longest way.
  [[nodiscard]] double start_up(Reach reach, double latency, Payload payload) const {
    return floors[static_cast<int>(reach)] + latencies * latency + payload.row_bytes * row_seconds;
  }
  /// What one unit of load counts for on a tier's links.
  [[nodiscard]] double wire_bytes(Payload payload, std::size_t tier) const {
    return payload.unit_bytes * (tier == 0 ? 1 + row_overhead / payload.row_bytes : 1);
  }
  /// Two hops, one after the other or at once.
  [[nodiscard]] HopTime joined(HopTime a, HopTime b) const;
  [[nodiscard]] double seconds(const Leg& leg) const;

  std::vector<LinkCost> links;  ///< by tier
  std::array<double, 2> floors{};
  double latencies = 1;
  double row_overhead = 0;
  double row_seconds = 0;  ///< for each byte of one token
  bool overlap = false;
};

/// The topology with its library's costs as its own figures, from which a calibration starts.
[[nodiscard]] Topology with_library_folded_in(Topology topology);

}  // namespace switchyard
