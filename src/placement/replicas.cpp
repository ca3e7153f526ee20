#include "placement/replicas.h"

#include <algorithm>

namespace switchyard {

std::span<const std::int32_t> nearest(std::span<const std::int32_t> replicas, DeviceId first,
                                      DeviceId source, const ReplicaRule& rule) {
  if (replicas.size() == 1) return replicas;
  for (const std::int32_t unit : rule.units) {
    const std::int32_t low = index(source) / unit * unit - index(first);
    const std::span<const std::int32_t> inside(std::ranges::lower_bound(replicas, low),
                                               std::ranges::lower_bound(replicas, low + unit));
    if (inside.empty()) continue;
    using enum ReplicaRule::First;
    const bool only_first =
        rule.first == always || (rule.first == of_some && inside.size() < replicas.size());
    return only_first ? inside.first(1) : inside;
  }
  return replicas;
}

void replica_shares(std::span<const std::int32_t> replicas, std::int32_t devices,
                    const ReplicaRule& rule, std::vector<double>& shares) {
  if (rule.is_even() || replicas.size() == 1) {
    shares.assign(replicas.size(), 1.0 / static_cast<double>(replicas.size()));
    return;
  }
  shares.assign(replicas.size(), 0);
  // Within a node, the sources between two replicas all do alike.
  const std::int32_t node = rule.units.size() > 1 ? rule.units[1] : devices;
  for (std::int32_t source = 0, end = 0; source < devices; source = end) {
    const auto next = std::ranges::lower_bound(replicas, source);
    end = std::min(devices, (source / node + 1) * node);
    if (next != replicas.end()) end = std::min(end, std::max(*next, source + 1));
    const auto own = nearest(replicas, {}, DeviceId{source}, rule);
    for (const std::int32_t& replica : own)
      shares[&replica - replicas.data()] +=
          1.0 * (end - source) / devices / static_cast<double>(own.size());
  }
}

}  // namespace switchyard
