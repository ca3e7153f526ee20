#pragma once

// Placing one group's experts from their loads.

#include "placement/drift.h"
#include "placement/packing.h"

namespace switchyard {

/// What a placement must obey.
struct SlotRule {
  Shelves shelves;
  /// Equal blocks of experts stay inside equal blocks of devices, as many in each.
  std::int32_t expert_groups = 1;
  std::int32_t islands = 1;
  bool fill = false;  ///< no spare slot stays empty, even where that would be better
  ReplicaRule replica = {};
};

struct Balanced {
  SlotTable table;
  double bound = 0;  ///< no placement under the rule has a lighter busiest device
};

/// The usual heuristic: groups and then copies go, the heaviest first, where the load is least.
[[nodiscard]] SlotTable place_greedy(std::span<const double> loads, const SlotRule& rule);

/// Minimises the busiest device. It starts from `place_greedy`, and so is never worse.
[[nodiscard]] Balanced place_balanced(std::span<const double> loads, const SlotRule& rule);

/// Minimises the busiest device that is to be expected later. For that it gives up some balance on
/// `loads`: a part of what it gained on `place_greedy`, and more the more drift is evident.
[[nodiscard]] SlotTable place_for_drift(std::span<const double> loads, const SlotRule& rule,
                                        const Drift& drift);
/// The same, where `table` is what `place_balanced` has already given.
[[nodiscard]] SlotTable place_for_drift(std::span<const double> loads, const SlotRule& rule,
                                        const Drift& drift, SlotTable table);

/// Comes within a hundredth of `place_balanced`, and moves few experts of `earlier` to get there.
[[nodiscard]] SlotTable place_again(std::span<const double> loads, const SlotRule& rule,
                                    const SlotTable& earlier);

}  // namespace switchyard
