// A maximum flow under a ceiling on the load. It starts from even shares, and moves tokens along
// shortest paths from a device above the ceiling to one below it. Where there is no such path, the
// devices that were reached must serve all that they have, so their mean raises the ceiling.

#include "placement/replica_solver.h"

#include <algorithm>

#include "core/blocks.h"

namespace switchyard {
namespace {

class ReplicaFlow {
 public:
  ReplicaFlow(Placement::Group group, std::int32_t devices, std::span<const std::int64_t> tokens)
      : group_(group), load_(devices), held_(devices), way_(devices) {
    for (std::int32_t e = 0; e < std::ssize(tokens); ++e) {
      const auto replicas = group.replicas(ExpertId{e});
      const std::int64_t count = std::ssize(replicas);
      for (std::int64_t i = 0; i < count; ++i) {
        if (count > 1) held_[replicas[i]].push_back({ExpertId{e}, std::ssize(shares_)});
        load_[replicas[i]] += shares_.emplace_back((tokens[e] + count - 1 - i) / count);
      }
    }
  }

  std::vector<std::int64_t> solved() && {
    std::vector<std::int32_t> busiest_first(load_.size());
    std::int64_t total = 0;
    for (std::int32_t d = 0; d < std::ssize(load_); ++d) total += load_[busiest_first[d] = d];
    std::ranges::stable_sort(busiest_first, std::greater(),
                             [&](std::int32_t d) { return load_[d]; });
    ceiling_ = divide_up(total, std::ssize(load_));
    for (const std::int32_t device : busiest_first) {
      while (load_[device] > ceiling_) relieve(device);
    }
    return std::move(shares_);
  }

 private:
  struct Held {
    ExpertId expert;
    std::int64_t share;
  };
  /// How a device was reached: tokens leave one share of `from` for one of its own.
  struct Way {
    std::int64_t search = 0;
    std::int32_t from = 0;
    std::int64_t giver = 0, taker = 0;
  };

  void relieve(std::int32_t start) {
    std::vector<std::int32_t> reached{start};
    way_[start].search = ++search_;
    std::int64_t total = 0;
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const std::int32_t device = reached[next];
      if (load_[device] < ceiling_) return move(start, device);
      total += load_[device];
      for (const auto& [expert, share] : held_[device]) {
        if (shares_[share] == 0) continue;
        std::int64_t taker = group_.starts[index(expert)] - group_.starts[0];
        for (const std::int32_t other : group_.replicas(expert)) {
          if (way_[other].search != search_) {
            way_[other] = {search_, device, share, taker};
            reached.push_back(other);
          }
          ++taker;
        }
      }
    }
    ceiling_ = divide_up(total, std::ssize(reached));
  }

  void move(std::int32_t start, std::int32_t end) {
    std::int64_t tokens = std::min(load_[start] - ceiling_, ceiling_ - load_[end]);
    for (std::int32_t d = end; d != start; d = way_[d].from)
      tokens = std::min(tokens, shares_[way_[d].giver]);
    for (std::int32_t d = end; d != start; d = way_[d].from) {
      shares_[way_[d].giver] -= tokens;
      shares_[way_[d].taker] += tokens;
    }
    load_[start] -= tokens;
    load_[end] += tokens;
  }

  Placement::Group group_;
  std::vector<std::int64_t> shares_, load_;
  std::vector<std::vector<Held>> held_;  ///< by device: the experts that have other replicas
  std::vector<Way> way_;
  std::int64_t ceiling_ = 0, search_ = 0;
};

}  // namespace

std::vector<std::int64_t> solve_replicas(Placement::Group group, std::int32_t devices,
                                         std::span<const std::int64_t> tokens) {
  return ReplicaFlow(group, devices, tokens).solved();
}

}  // namespace switchyard
