#include "network/rings.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace switchyard {
namespace {

std::vector<std::span<const DeviceId>> by_node(const Network& network,
                                               std::span<const DeviceId> members) {
  std::vector<std::span<const DeviceId>> nodes;
  for (std::size_t first = 0, end = 0; first < members.size(); first = end) {
    while (end < members.size() && network.distance(members[first], members[end]) <= 1) ++end;
    nodes.push_back(members.subspan(first, end - first));
  }
  return nodes;
}

}  // namespace

std::vector<Communicator> strided_groups(std::int32_t devices, std::int32_t size,
                                         std::int32_t stride, double bytes) {
  std::vector<Communicator> groups(devices / size, {{}, bytes});
  for (std::int32_t d = 0; d < devices; ++d)
    groups[d / (size * stride) * stride + d % stride].members.push_back(DeviceId{d});
  return groups;
}

std::vector<Flow> ring_flows(const Topology& topology, std::size_t tier,
                             std::span<const DeviceId> members, double amount) {
  const std::size_t n = members.size();
  const std::size_t orders = tier == 0 && topology.tiers[0].shape == Shape::full_mesh ? n - 1 : 1;
  std::vector<Flow> flows;
  for (std::size_t i = 0; i < n && n > 1; ++i) {
    for (std::size_t ahead = 1; ahead <= orders; ++ahead)
      flows.push_back(
          {members[i], members[(i + ahead) % n], std::llround(amount / double(orders))});
  }
  return flows;
}

RingLoad::RingLoad(const Network& network, std::span<const Communicator> communicators,
                   std::span<const DegradedLink> degraded)
    : busiest(network.topology().tiers.size()) {
  // Flows count whole units, which are this part of the largest buffer.
  constexpr double kUnit = 0x1p-24;
  for (const Communicator& one : communicators) {
    if (one.members.size() > 1) bytes = std::max(bytes, one.bytes);
  }
  if (bytes == 0) return;
  std::vector<Flow> flows;
  for (const Communicator& one : communicators) {
    const auto parts = by_node(network, one.members);
    const auto [fewest, most] = std::ranges::minmax(parts, {}, std::ranges::size);
    members = std::max(members, static_cast<std::int32_t>(one.members.size()));
    nodes = std::max(nodes, static_cast<std::int32_t>(parts.size()));
    in_a_node = std::max(in_a_node, static_cast<std::int32_t>(most.size()));
    rings = std::min(rings, static_cast<std::int32_t>(fewest.size()));
    const double each = (1 - 1.0 / double(one.members.size())) * one.bytes / bytes / kUnit;
    for (std::size_t p = 0; p < parts.size(); ++p) {
      const std::size_t n = parts[p].size();
      // Across nodes, each ring leaves out one of the steps round a node.
      const double inside = parts.size() == 1 ? each : each * (1 - 1.0 / double(n));
      std::ranges::copy(ring_flows(network.topology(), 0, parts[p], inside),
                        std::back_inserter(flows));
      for (std::size_t ring = 0; ring < fewest.size() && parts.size() > 1; ++ring) {
        flows.push_back({parts[p][ring], parts[(p + 1) % parts.size()][ring],
                         std::llround(each / double(fewest.size()))});
      }
    }
  }
  std::vector<Load> loads = Laid(network, flows).loads;
  for (const DegradedLink& slow : degraded) loads[slow.link].amount *= slow.slowdown;
  const HopLoad hop(network, loads, 0);
  for (std::size_t t = 0; t < busiest.size(); ++t)
    busiest[t] = hop.busiest[t].amount * kUnit * bytes;
}

double RingLoad::seconds(const Topology& topology, const RingCosts& costs,
                         Collective collective) const {
  if (members == 1) return 0;
  const bool all_reduce = collective == Collective::all_reduce;
  const double passes = all_reduce ? 2 : 1;
  const auto transfer = [&](std::size_t t, double efficiency) {
    return passes * busiest[t] /
           (topology.tiers[t].bandwidth.value * efficiency_under(topology, t, efficiency));
  };
  const double start_up = costs.floor + costs.latencies * link_latency(topology, Reach::node);
  double moving = transfer(0, all_reduce ? costs.all_reduce_efficiency : costs.node_efficiency) *
                  (1 + costs.lone_penalty / std::max(in_a_node - 1, 1));
  moving += std::sqrt(moving * costs.ramp * start_up);
  for (std::size_t t = 1; t < busiest.size(); ++t)
    moving = std::max(moving, transfer(t, costs.network_efficiency));

  // Up to 8 members were measured in a node. Beyond, its switches reduce and multicast, and a step
  // more is assumed for each doubling.
  const int in_turn = std::max(in_a_node - 1, 1);
  const double taken = std::min(1.0, (4.0 + std::bit_width(std::uint32_t(in_turn))) / in_turn);
  const auto steps = [&](double inside, double between) {
    return passes * (taken * inside * costs.node_step * start_up + between * costs.network_step);
  };
  const double ring = moving + steps(members - nodes, nodes - 1);
  // NCCL has trees for all-reduce, and for the others only where a node has one member.
  if (nodes == 1 || (!all_reduce && in_a_node > 1)) return start_up + ring;
  const auto depth = static_cast<double>(std::bit_width(static_cast<std::uint32_t>(nodes - 1)));
  return start_up + std::min(ring, moving / costs.tree_efficiency + steps(in_a_node - 1, depth));
}

}  // namespace switchyard
