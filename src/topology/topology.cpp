#include "topology/topology.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "core/text.h"

namespace switchyard {

std::int32_t Tier::members() const {
  return std::reduce(extents.begin(), extents.end(), 1, std::multiplies());
}

double LinkCost::link_seconds(double bytes, double messages) const {
  const double transfer = bytes / (bandwidth.value * efficiency);
  // Sent in the best number of pipelined pieces, a transfer takes longer by the root of its length.
  const double moving = bytes <= messages * small_message.value
                            ? transfer / small_efficiency
                            : transfer + std::sqrt(transfer * ramp.count()) +
                                  transfer * lone_penalty / std::max(messages, 1.0);
  return moving + messages * message_cost.count();
}

std::vector<std::string> tier_names(const Topology& topology) {
  std::vector<std::string> names;
  names.reserve(topology.tiers.size());
  for (const Tier& tier : topology.tiers) names.push_back(tier.name);
  return names;
}

std::vector<std::string> distance_names(const Topology& topology) {
  std::vector<std::string> names = tier_names(topology);
  names.insert(names.begin(), "on device");
  return names;
}

int find_tier(const Topology& topology, std::string_view name, std::string_view where,
              std::string_view what) {
  return static_cast<int>(find_name(name, tier_names(topology), where, what));
}

std::string outline(const Topology& topology) {
  std::vector<std::string> parts;
  parts.reserve(topology.tiers.size());
  for (const Tier& tier : topology.tiers) {
    parts.push_back(fmt::format("{} {}", tier.name, fmt::join(tier.extents, "x")));
  }
  return joined(parts, " × ");
}

}  // namespace switchyard
