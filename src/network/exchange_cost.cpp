#include "network/exchange_cost.h"

#include <algorithm>

namespace switchyard {
namespace {

/// The most that one device moves, or 0 for no limit.
double device_rate(const Library& library, ExchangeScope scope) {
  const ReachCosts& costs = library.costs[static_cast<int>(scope.reach)];
  const double by_sms = costs.sm_bandwidth * library.sms;
  const double by_experts = costs.expert_bandwidth * scope.experts;
  return by_sms > 0 && by_experts > 0 ? std::min(by_sms, by_experts) : by_sms + by_experts;
}

}  // namespace

double link_latency(const Topology& topology, Reach reach) {
  constexpr std::array kUsual = {2e-6, 5e-6};
  const auto tier = static_cast<std::size_t>(reach);
  return topology.calibration || tier >= topology.tiers.size()
             ? kUsual[tier]
             : topology.tiers[tier].latency.count();
}

double efficiency_under(const Topology& topology, std::size_t tier, double of_library) {
  const double own = topology.tiers[tier].efficiency;
  return topology.calibration ? std::min(own, of_library) : own * of_library;
}

Libraries Libraries::on(const Topology& topology, std::optional<Library> chosen) {
  const Library& nccl = shipped_library("nccl");
  const bool named = !topology.library.empty();
  if (!chosen && named) chosen = shipped_library(topology.library);
  if (topology.calibration && chosen && chosen->name == nccl.name &&
      to_toml(*chosen) == to_toml(nccl))
    return {};
  if (chosen && chosen->collectives) return {chosen, chosen};
  return {chosen, named && !topology.calibration ? std::optional(nccl) : std::nullopt};
}

HopLoad::HopLoad(const Network& network, std::span<const Load> loads, double longest_latency)
    : busiest(network.topology().tiers.size()), latency(longest_latency) {
  for (std::int32_t link = 0; link < std::ssize(loads); ++link) {
    if (loads[link].amount == 0) continue;
    const int tier = network.tier_of(link);
    if (loads[link].amount > busiest[tier].amount) busiest[tier] = loads[link];
    reach = std::max(reach.value_or(Reach::node), tier == 0 ? Reach::node : Reach::network);
  }
}

ExchangeCost::ExchangeCost(const Topology& topology, const std::optional<Library>& library,
                           ExchangeScope scope)
    : links(topology.tiers.begin(), topology.tiers.end()) {
  if (!library) return;
  const bool calibrated = topology.calibration.has_value();
  latencies = calibrated ? 0 : library->latencies;
  row_overhead = library->row_overhead;
  row_seconds = library->row_bandwidth > 0 ? 1 / library->row_bandwidth : 0;
  overlap = library->overlap;
  for (std::size_t reach = 0; reach < floors.size(); ++reach) {
    floors[reach] = library->costs[reach].floor +
                    (calibrated ? library->latencies * link_latency(topology, Reach(reach)) : 0);
  }
  const double most = device_rate(*library, scope);
  for (std::size_t t = 0; t < links.size(); ++t) {
    const Tier& tier = topology.tiers[t];
    LinkCost& link = links[t];
    // Of a calibrated link, what it reached stays a limit. The rest was the measured library's.
    if (calibrated) link = {.bandwidth = tier.bandwidth, .efficiency = tier.efficiency};
    // Software is paid for where a device meets the network, and not again between switches.
    if (t >= floors.size()) continue;
    const ReachCosts& costs = library->costs[t];
    link.efficiency = efficiency_under(topology, t, costs.efficiency);
    const double devices_a_link = 1.0 * tier.devices / tier.members() / tier.links;
    if (most > 0)
      link.efficiency = std::min(link.efficiency, most * devices_a_link / tier.bandwidth.value);
    link.message_cost += Seconds(costs.message_cost);
    link.ramp += Seconds(costs.ramp * (floors[t] + latencies * tier.latency.count()));
    link.lone_penalty += costs.lone_penalty;
  }
}

HopTime ExchangeCost::joined(HopTime a, HopTime b) const {
  if (!overlap) return {a.start_up + b.start_up, a.moving + b.moving};
  return {std::max(a.start_up, b.start_up), std::max(a.moving, b.moving)};
}

double ExchangeCost::seconds(const Leg& leg) const {
  HopTime all;
  for (const HopLoad& hop : leg.hops) {
    if (!hop.reach) continue;
    HopTime own{start_up(*hop.reach, hop.latency, leg.payload)};
    for (std::size_t t = 0; t < links.size(); ++t) {
      const Load load = hop.busiest[t];
      own.moving =
          std::max(own.moving,
                   links[t].link_seconds(load.amount * wire_bytes(leg.payload, t), load.messages));
    }
    all = joined(all, own);
  }
  return all.seconds();
}

Topology with_library_folded_in(Topology topology) {
  const ExchangeCost cost(topology, Libraries::on(topology).collectives, {Reach::network});
  for (std::size_t t = 0; t < topology.tiers.size() && !topology.library.empty(); ++t) {
    Tier& tier = topology.tiers[t];
    static_cast<LinkCost&>(tier) = cost.links[t];
    tier.ramp = four_digits(tier.ramp);
    // On a torus or a graph a latency is met at each hop, which a floor is not.
    const bool once = tier.shape == Shape::switched || tier.shape == Shape::full_mesh;
    tier.latency = four_digits(Seconds(cost.latencies * tier.latency.count() +
                                       (once && t < cost.floors.size() ? cost.floors[t] : 0)));
  }
  topology.library.clear();
  return topology;
}

}  // namespace switchyard
