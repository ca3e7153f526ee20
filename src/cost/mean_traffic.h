#pragma once

// The rows that a profile's mean batch would send under a placement.

#include "cost/spec.h"
#include "plan/profile.h"

namespace switchyard {

/// How many rows the assignments of some experts need, where a token's share one.
struct Sharing {
  double singles = 0;  ///< the sum over tokens of X, the number of their assignments
  double pairs = 0;    ///< and of X·(X − 1)

  /// Rows an assignment. It takes E[X]²/E[X²] for P(X > 0), which is exact if X is 0 or constant.
  [[nodiscard]] double factor() const { return singles > 1e-6 ? singles / (singles + pairs) : 1; }

  /// Counts one copy of an expert, or with `sign` −1 forgets it, beside the others of `slots`.
  void add(const Profile& profile, std::span<const ExpertId> slots, ExpertId expert,
           std::span<const double> copy_share, double sign);
};

/// A table's replicas, and how their rows are shared on each device and in each node.
struct Holdings {
  Holdings(const Profile& profile, const SlotTable& table, std::int32_t experts,
           std::int32_t node_size);

  /// The slots of the node that a position is in.
  [[nodiscard]] std::span<const ExpertId> node_of(std::int32_t position) const;
  /// Fills an empty slot, or empties one.
  void put(std::int32_t slot, ExpertId expert);
  ExpertId take(std::int32_t slot);

  const Profile& profile;
  SlotTable table;
  std::int32_t node_size;
  std::vector<std::vector<std::int32_t>> replicas;  ///< by expert: positions, lowest first
  std::vector<double> copy_share;                   ///< by expert: 1 over their number
  std::vector<Sharing> devices, nodes;

 private:
  void share(std::int32_t slot, double sign);
};

/// The cost model's time for one layer of the mean batch, on up to two groups, without stragglers.
[[nodiscard]] double mean_seconds(const Profile& profile, const SlotTable& table,
                                  const ReplicaRule& replica, const Topology& topology,
                                  CostSpec spec);

}  // namespace switchyard
