#include "layer/solved_replicas.h"

#include <numeric>

#include "placement/replica_solver.h"

namespace switchyard {

SolvedReplicas::SolvedReplicas(const Placement& placement, Transport& transport,
                               kernels::Threads threads, std::span<const Routed> devices) {
  const std::vector<std::int64_t> none(placement.experts());
  for (const Routed& routed : devices) {
    const std::int64_t first = index(placement.group_of(routed.device).first);
    if (groups_.empty() || groups_.back().first_device != first)
      groups_.push_back({first, none, none});
    std::vector<std::int64_t>& tokens = groups_.back().tokens;
    group_of_.push_back(groups_.size() - 1);
    before_.push_back(tokens);
    for (std::int32_t i = 0; i < routed.kept.size(); ++i) {
      if (routed.kept.state[i] == State::wanted) ++tokens[index(routed.kept.expert[i])];
    }
  }
  add_other_ranks(transport, none.size());
  for (std::size_t i = 0; i < before_.size(); ++i) {
    std::ranges::transform(before_[i], groups_[group_of_[i]].on_lower_ranks, before_[i].begin(),
                           std::plus());
  }

  threads.for_each(std::ssize(groups_), [&](std::int64_t g, int /*worker*/) {
    Group& own = groups_[g];
    const Placement::Group group = placement.group(DeviceId(own.first_device));
    own.ends = solve_replicas(group, placement.ep_size(), own.tokens);
    auto first = own.ends.begin();
    for (std::int32_t e = 0; e < placement.experts(); ++e)
      first = std::partial_sum(first, first + std::ssize(group.replicas(ExpertId{e})), first);
  });
}

void SolvedReplicas::add_other_ranks(Transport& transport, std::size_t experts) {
  // Only a rank's first and last group can have devices on other ranks. Each goes as its first
  // device, or −1, and its counts.
  const std::size_t row = 1 + experts;
  std::vector<std::int64_t> mine(2 * row, -1);
  for (std::size_t i = 0; i < std::min<std::size_t>(2, groups_.size()); ++i) {
    const Group& own = i == 0 ? groups_.front() : groups_.back();
    mine[i * row] = own.first_device;
    std::ranges::copy(own.tokens, &mine[i * row + 1]);
  }
  std::vector<std::int64_t> all(mine.size() * transport.ranks());
  transport.all_gather(std::as_bytes(std::span(mine)), std::as_writable_bytes(std::span(all)));
  for (std::size_t i = 0; i < all.size() / row && !groups_.empty(); ++i) {
    const auto rank = static_cast<std::int32_t>(i / 2);
    Group& own = all[i * row] == groups_.front().first_device ? groups_.front() : groups_.back();
    if (rank == index(transport.rank()) || all[i * row] != own.first_device) continue;
    for (std::size_t e = 0; e < experts; ++e) {
      own.tokens[e] += all[i * row + 1 + e];
      if (rank < index(transport.rank())) own.on_lower_ranks[e] += all[i * row + 1 + e];
    }
  }
}

}  // namespace switchyard
