#pragma once

// Which of an expert's replicas a device sends its tokens to.

#include <cstdint>
#include <span>
#include <vector>

#include "core/ids.h"

namespace switchyard {

/// By default, all of them in turn.
struct ReplicaRule {
  /// Sizes of ever larger blocks of devices. A source keeps to the smallest that has a replica.
  std::vector<std::int32_t> units = {};
  /// When it takes only the first of that block's replicas.
  enum class First : std::uint8_t { never, of_some, always } first = First::never;
  bool solved = false;  ///< each batch is shared out by `solve_replicas`

  [[nodiscard]] bool is_even() const { return units.empty(); }
};

/// Its earlier releases take a node's first replica even if the node has them all.
[[nodiscard]] inline ReplicaRule earlier_sglang_rule(std::int32_t node_size) {
  return {{1, node_size}, ReplicaRule::First::always};
}
[[nodiscard]] inline ReplicaRule sglang_rule(std::int32_t node_size) {
  return {{1, node_size}, ReplicaRule::First::of_some};
}

/// The replicas that a source deals its rows to. Positions count from the device `first`, and
/// ascend.
[[nodiscard]] std::span<const std::int32_t> nearest(std::span<const std::int32_t> replicas,
                                                    DeviceId first, DeviceId source,
                                                    const ReplicaRule& rule);

/// Each replica's share of its expert's load, if a group's `devices` all send equally much.
void replica_shares(std::span<const std::int32_t> replicas, std::int32_t devices,
                    const ReplicaRule& rule, std::vector<double>& shares);

}  // namespace switchyard
