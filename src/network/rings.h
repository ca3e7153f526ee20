#pragma once

// All-reduce, all-gather and reduce-scatter as NCCL runs them: rings through all members, of which
// each leaves a node by another device's link.

#include "network/bottleneck.h"

namespace switchyard {

enum class Collective : std::uint8_t { all_to_all, all_reduce, all_gather, reduce_scatter, send };

[[nodiscard]] inline std::vector<std::string> collective_names() {
  return {"all-to-all", "all-reduce", "all-gather", "reduce-scatter", "send"};
}

[[nodiscard]] constexpr bool uses_rings(Collective collective) {
  return collective != Collective::all_to_all && collective != Collective::send;
}

/// Devices that run a collective together. `bytes` is one member's whole buffer.
struct Communicator {
  std::vector<DeviceId> members;  ///< in ascending order
  double bytes = 0;
};

/// The devices in groups of `size`, whose members are `stride` apart. size · stride divides them.
[[nodiscard]] std::vector<Communicator> strided_groups(std::int32_t devices, std::int32_t size,
                                                       std::int32_t stride, double bytes);

/// Each of `members`, who share a unit of `tier`, sends `amount` to the next. In a node that is a
/// full mesh, rings in several orders share that, so that all its links are used.
[[nodiscard]] std::vector<Flow> ring_flows(const Topology& topology, std::size_t tier,
                                           std::span<const DeviceId> members, double amount);

/// What one pass round the rings of some communicators, all at once, asks of a machine.
struct RingLoad {
  RingLoad(const Network& network, std::span<const Communicator> communicators,
           std::span<const DegradedLink> degraded = {});

  [[nodiscard]] double seconds(const Topology& topology, const RingCosts& costs,
                               Collective collective) const;

  std::vector<double> busiest;  ///< bytes, by tier
  // The most of any communicator.
  std::int32_t members = 1, nodes = 1, in_a_node = 1;
  double bytes = 0;
  /// The fewest of any communicator: its emptiest node's members.
  std::int32_t rings = kMaxDevices;
};

}  // namespace switchyard
