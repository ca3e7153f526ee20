#include "network/even_pattern.h"

#include <algorithm>

namespace switchyard {

EvenPattern::EvenPattern(const Topology& machine, Allocation allocation)
    : messages(machine.tiers.size()) {
  const Network network(machine, allocation);
  std::vector<Count> counters(network.counters());
  crossings = network.count_even(counters.data());
  const std::vector<Load> loads = network.loads(counters);
  for (std::int32_t link = 0; link < network.links(); ++link) {
    double& most = messages[network.tier_of(link)];
    most = std::max(most, loads[link].messages);
  }
  outermost = network.distance(DeviceId{0}, DeviceId{allocation.devices - 1}) - 1;
}

double EvenPattern::link_seconds(const std::vector<Tier>& tiers, std::size_t tier,
                                 const Measurement& point) const {
  return tiers[tier].link_seconds(messages[tier] * point.bytes / point.ranks, messages[tier]);
}

int EvenPattern::busiest(const std::vector<Tier>& tiers, const Measurement& point) const {
  int found = 0;
  for (int t = 1; t <= outermost; ++t) {
    if (link_seconds(tiers, t, point) > link_seconds(tiers, found, point) * (1 + 1e-9)) found = t;
  }
  return found;
}

double EvenPattern::seconds(const std::vector<Tier>& tiers, const Measurement& point) const {
  double busy = 0;
  for (std::size_t t = 0; t < tiers.size(); ++t)
    busy = std::max(busy, link_seconds(tiers, t, point));
  double longest = 0;
  for (const Crossings& way : crossings) longest = std::max(longest, latency_of(tiers, way));
  return busy + longest;
}

}  // namespace switchyard
