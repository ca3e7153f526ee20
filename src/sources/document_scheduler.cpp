#include "sources/document_scheduler.h"

#include <cmath>

#include "config/job_sizes.h"
#include "routers/ranking.h"

namespace switchyard {

DocumentScheduler::DocumentScheduler(const Settings& s, std::int32_t node_size)
    : devices_(s.devices),
      ep_size_(s.placement.ep_size),
      node_size_(node_size),
      length_(s.batch.sequence_length),
      sequences_(scheduled_sequences(s)),
      nodes_(static_cast<std::int32_t>(divide_up(ep_size_, node_size)) + 1),
      imbalance_(s.batch.imbalance),
      plain_{std::vector<std::vector<Arrangement::Home>>(devices_)},
      affinity_(std::size_t(devices_) * sequences_ * nodes_) {
  for (std::int32_t d = 0; d < devices_; ++d) {
    for (std::int32_t i = 0; i < sequences_; ++i) plain_.by_device[d].push_back({DeviceId{d}, i});
  }
}

std::span<std::int64_t> DocumentScheduler::affinity(Arrangement::Home home) {
  return std::span(affinity_).subspan(
      (std::size_t(index(home.device)) * sequences_ + home.place) * nodes_, nodes_);
}

void DocumentScheduler::observe(DeviceId device, const Assignments& asked,
                                const Placement& placement) {
  const Placement::Group group = placement.group(device);
  const std::int32_t offset = index(placement.group_of(device).first) % node_size_;
  for (std::int32_t i = 0; i < sequences_ * length_ * asked.width; ++i) {
    if (index(asked.expert[i]) < 0 || index(asked.expert[i]) >= placement.experts()) continue;
    const auto counts = affinity({device, i / asked.width / length_});
    std::int32_t last = -1;
    for (const std::int32_t position : group.replicas(asked.expert[i])) {
      const std::int32_t node = (offset + position) / node_size_;
      if (std::exchange(last, node) != node) ++counts[node];
    }
  }
}

void DocumentScheduler::arrange_group(DeviceRange group, Arrangement& out) {
  const auto node_of = [&](DeviceId device) {
    return index(device) / node_size_ - index(group.first) / node_size_;
  };
  std::vector<std::vector<DeviceId>> members(node_of(group[group.count - 1]) + 1);
  std::vector<Arrangement::Home> sequences;
  for (std::int32_t i = 0; i < group.count; ++i) {
    members[node_of(group[i])].push_back(group[i]);
    std::ranges::copy(plain_.by_device[index(group[i])], std::back_inserter(sequences));
  }

  // A sequence that would lose most by its second node chooses first.
  std::vector<std::int64_t> regrets;
  for (const Arrangement::Home home : sequences) {
    const auto counts = affinity(home);
    const std::vector<std::int32_t> best = highest(counts, 2);
    regrets.push_back(counts[best[0]] - counts[best[1]]);
  }
  std::vector<std::int64_t> taken(members.size());
  const auto has_room = [&](std::size_t node) {
    const double even = static_cast<double>(sequences_ * std::ssize(members[node]));
    return static_cast<double>(taken[node] + 1) <= (1 + imbalance_) * even + 1e-9;
  };
  for (const std::int32_t number : highest(regrets, std::ssize(regrets))) {
    const Arrangement::Home home = sequences[number];
    const auto counts = affinity(home);
    std::size_t best = node_of(home.device);
    for (std::size_t node = 0; node < members.size(); ++node) {
      if (has_room(node) && (!has_room(best) || counts[node] > counts[best])) best = node;
    }
    const DeviceId device = members[best][taken[best]++ % std::ssize(members[best])];
    out.by_device[index(device)].push_back(home);
  }
}

Arrangement DocumentScheduler::arrange(Transport& transport) {
  transport.sum(affinity_);
  Arrangement out{std::vector<std::vector<Arrangement::Home>>(devices_)};
  for (std::int32_t first = 0; first < devices_; first += ep_size_)
    arrange_group({DeviceId{first}, ep_size_}, out);
  std::ranges::fill(affinity_, 0);
  return out;
}

}  // namespace switchyard
