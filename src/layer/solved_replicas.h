#pragma once

#include "comm/transport.h"
#include "kernels/threads.h"
#include "plan/plan.h"

namespace switchyard {

/// Solves each EP group's batch for its replicas, and tells each source its turns at them.
class SolvedReplicas {
 public:
  /// Collective. `devices` ascend, and the rest of their groups are in the same call on other
  /// ranks.
  SolvedReplicas(const Placement& placement, Transport& transport, kernels::Threads threads,
                 std::span<const Routed> devices);

  /// Of the i-th of those devices.
  [[nodiscard]] ReplicaTurns operator[](std::int64_t i) const {
    return {before_[i], groups_[group_of_[i]].ends};
  }

 private:
  struct Group {
    std::int64_t first_device;
    std::vector<std::int64_t> tokens, on_lower_ranks;  ///< by expert
    std::vector<std::int64_t> ends = {};
  };

  void add_other_ranks(Transport& transport, std::size_t experts);

  std::vector<Group> groups_;
  std::vector<std::size_t> group_of_;
  std::vector<std::vector<std::int64_t>> before_;
};

}  // namespace switchyard
