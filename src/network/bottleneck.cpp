#include "network/bottleneck.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/blocks.h"

namespace switchyard {

std::vector<double> link_seconds(const Network& network, const ExchangeCost& cost,
                                 std::span<const Load> loads, Payload payload,
                                 std::span<const DegradedLink> degraded) {
  std::vector<double> seconds(loads.size(), 1);
  for (const DegradedLink& slow : degraded) seconds[slow.link] *= slow.slowdown;
  for (std::int32_t link = 0; link < std::ssize(loads); ++link) {
    const Load load = loads[link];
    const double slowdown = std::exchange(seconds[link], 0);
    if (load.amount == 0) continue;
    const int tier = network.tier_of(link);
    seconds[link] = cost.links[tier].link_seconds(
        load.amount * (cost.wire_bytes(payload, tier) * slowdown), load.messages);
  }
  return seconds;
}

BusiestLink busiest_link(const Network& network, std::span<const double> seconds) {
  const auto busiest = std::ranges::max_element(seconds);
  if (busiest == seconds.end() || *busiest == 0) return {};
  return {network.name(static_cast<std::int32_t>(busiest - seconds.begin())), *busiest};
}

std::vector<HopTime> block_times(const Network& network, const ExchangeCost& cost,
                                 std::span<const double> link_seconds,
                                 std::span<const double> latency, Payload payload,
                                 std::int32_t block) {
  std::vector<HopTime> times(divide_up(network.devices(), block));
  for (std::int32_t link = 0; link < std::ssize(link_seconds); ++link) {
    if (link_seconds[link] == 0) continue;
    const DeviceRange owners =
        times.size() == 1 ? DeviceRange{DeviceId{0}, 1} : network.owners(link);
    for (std::int32_t b = index(owners.first) / block; b * block < owners.end(); ++b) {
      times[b].moving = std::max(times[b].moving, link_seconds[link]);
    }
  }
  // A block may share a link out of its node without using it, so its devices decide.
  const bool leaves = std::ranges::any_of(
      std::views::iota(0, static_cast<std::int32_t>(link_seconds.size())),
      [&](std::int32_t link) { return link_seconds[link] > 0 && network.tier_of(link) > 0; });
  for (std::int32_t b = 0; b < std::ssize(times); ++b) {
    if (times[b].moving == 0) continue;
    const std::int32_t size = std::min(block, network.devices() - b * block);
    const bool spans = network.distance(DeviceId{b * block}, DeviceId{b * block + size - 1}) > 1;
    times[b].start_up =
        cost.start_up(leaves && spans ? Reach::network : Reach::node,
                      std::ranges::max(latency.subspan(std::size_t(b) * block, size)), payload);
  }
  return times;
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
