#include "network/bottleneck.h"

#include <algorithm>

#include "core/blocks.h"

namespace switchyard {

std::vector<double> link_seconds(const Network& network, std::span<const Load> loads,
                                 double unit_bytes, std::span<const DegradedLink> degraded) {
  std::vector<double> seconds(loads.size(), unit_bytes);
  for (const DegradedLink& slow : degraded) seconds[slow.link] *= slow.slowdown;
  for (std::int32_t link = 0; link < std::ssize(loads); ++link) {
    const Load load = loads[link];
    seconds[link] = load.amount == 0 ? 0
                                     : network.topology().tiers[network.tier_of(link)].link_seconds(
                                           load.amount * seconds[link], load.messages);
  }
  return seconds;
}

BusiestLink busiest_link(const Network& network, std::span<const double> seconds) {
  const auto busiest = std::ranges::max_element(seconds);
  if (busiest == seconds.end() || *busiest == 0) return {};
  return {network.name(static_cast<std::int32_t>(busiest - seconds.begin())), *busiest};
}

std::vector<double> block_seconds(const Network& network, std::span<const double> link_seconds,
                                  std::span<const double> latency, std::int32_t block) {
  std::vector<double> seconds(divide_up(network.devices(), block));
  for (std::int32_t link = 0; link < std::ssize(link_seconds); ++link) {
    if (link_seconds[link] == 0) continue;
    const DeviceRange owners =
        seconds.size() == 1 ? DeviceRange{DeviceId{0}, 1} : network.owners(link);
    for (std::int32_t b = index(owners.first) / block; b * block < owners.end(); ++b) {
      seconds[b] = std::max(seconds[b], link_seconds[link]);
    }
  }
  for (std::size_t b = 0; b < seconds.size(); ++b) {
    const auto rest = latency.subspan(b * block);
    seconds[b] += std::ranges::max(rest.first(std::min<std::size_t>(block, rest.size())));
  }
  return seconds;
}

Laid::Laid(const Network& network, std::span<const Flow> flows) : latency(network.devices()) {
  std::vector<Count> counters(network.counters());
  for (const Flow& flow : flows) {
    double& longest = latency[index(flow.from)];
    longest = std::max(longest, network.count(flow.from, flow.to, flow.amount, counters.data()));
  }
  loads = network.loads(counters);
}

}  // namespace switchyard
