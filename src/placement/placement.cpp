#include "placement/placement.h"

#include <algorithm>

#include "core/reuse.h"

namespace switchyard {

ExpertId SlotTable::missing(DeviceRange range, std::int32_t expert_count) const {
  std::vector<bool> held(expert_count);
  const auto width = static_cast<std::size_t>(slots());
  for (const ExpertId expert :
       std::span(experts).subspan(index(range.first) * width, range.count * width)) {
    if (expert != ExpertId::none) held[index(expert)] = true;
  }
  const auto gap = std::find(held.begin(), held.end(), false);
  return gap == held.end() ? ExpertId::none : ExpertId(gap - held.begin());
}

std::vector<std::vector<std::int32_t>> SlotTable::replicas(std::size_t expert_count) const {
  std::vector<std::vector<std::int32_t>> all(expert_count);
  for (std::int32_t slot = 0; slot < std::ssize(experts); ++slot) {
    if (experts[slot] != ExpertId::none) all[index(experts[slot])].push_back(slot / slots());
  }
  return all;
}

SlotTable SlotTable::widened(std::int32_t width) const {
  SlotTable wider{devices, std::vector(std::size_t(devices) * width, ExpertId::none)};
  for (std::int32_t device = 0; device < devices; ++device)
    std::ranges::copy(on(device), &wider.experts[std::size_t(device) * width]);
  return wider;
}

double busiest_load(const SlotTable& table, std::span<const double> loads,
                    const ReplicaRule& rule) {
  const auto replicas = table.replicas(loads.size());
  std::vector<std::size_t> met(loads.size());
  std::vector<double> shares;
  double most = 0;
  for (std::int32_t device = 0; device < table.devices; ++device) {
    double own = 0;
    for (const ExpertId expert : table.on(device)) {
      if (expert == ExpertId::none) continue;
      const std::int32_t e = index(expert);
      if (!rule.is_even()) replica_shares(replicas[e], table.devices, rule, shares);
      own += rule.is_even() ? loads[e] / static_cast<double>(replicas[e].size())
                            : loads[e] * shares[met[e]++];
    }
    most = std::max(most, own);
  }
  return most;
}

Placement::Placement(SlotTable table, std::int32_t devices, std::int32_t ep_size,
                     std::int32_t experts, ReplicaRule rule)
    : table_(std::move(table)),
      devices_(devices),
      ep_size_(ep_size),
      experts_(experts),
      rule_(std::move(rule)),
      holders_(experts) {
  const std::int32_t width = table_.slots();
  const std::size_t keys = std::size_t(table_.devices / ep_size) * experts;
  Buckets slots;
  slots.sort(table_.experts.size(), keys, [&](std::size_t slot) -> std::int64_t {
    const ExpertId expert = table_.experts[slot];
    const auto group = static_cast<std::int64_t>(slot) / width / ep_size;
    return expert == ExpertId::none ? -1 : group * experts + index(expert);
  });
  starts_ = slots.starts();
  has_replicas_ = slots.order().size() > keys;
  for (const std::int32_t slot : slots.order()) {
    const std::int32_t device = slot / width;
    positions_.push_back(device % ep_size);
    auto& holders = holders_[index(table_.experts[slot])];
    if (holders.empty() || holders.back() != device) holders.push_back(device);
  }
}

std::span<const ExpertId> Placement::slots(DeviceId device) const {
  return table_.on(index(device) % table_.devices);
}

Placement::Group Placement::group(DeviceId member) const {
  const std::size_t group = index(member) % table_.devices / ep_size_;
  return {&starts_[group * experts_], positions_.data()};
}

std::int32_t Placement::copies_before(ExpertId expert, std::int32_t end) const {
  const auto& holders = holders_[index(expert)];
  const auto in_last = std::ranges::lower_bound(holders, end % table_.devices) - holders.begin();
  return static_cast<std::int32_t>(end / table_.devices * std::ssize(holders) + in_last);
}

DeviceId Placement::copy(ExpertId expert, std::int32_t i) const {
  const auto& holders = holders_[index(expert)];
  const auto count = static_cast<std::int32_t>(holders.size());
  return DeviceId{i / count * table_.devices + holders[i % count]};
}

}  // namespace switchyard
