#include "cost/moves.h"

#include <algorithm>

namespace switchyard {

std::vector<std::int32_t> unit_sizes(const Topology& topology) {
  std::vector<std::int32_t> units{1};
  for (const Tier& tier : topology.tiers) units.push_back(tier.devices);
  return units;
}

std::vector<Flow> expert_moves(const Topology& topology, const Placement& before,
                               const Placement& after) {
  const ReplicaRule near{unit_sizes(topology)};
  std::vector<std::int32_t> sent(after.devices());
  FlowSet flows;
  for (std::int32_t d = 0; d < after.devices(); ++d) {
    const DeviceId device{d};
    const DeviceRange group = before.group_of(device);
    for (const ExpertId expert : after.slots(device)) {
      if (expert == ExpertId::none) continue;
      const DeviceId from = group[std::ranges::min(
          nearest(before.group(device).replicas(expert), group.first, device, near), {},
          [&](std::int32_t position) { return sent[index(group[position])]; })];
      if (from == device) continue;
      ++sent[index(from)];
      flows.add({from, device, 1, 1});
    }
  }
  const auto merged = flows.merged();
  return {merged.begin(), merged.end()};
}

}  // namespace switchyard
