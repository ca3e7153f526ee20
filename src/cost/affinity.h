#pragma once

// Placing for time, from token-level routing.

#include "cost/spec.h"
#include "placement/optimizer.h"
#include "plan/profile.h"

namespace switchyard {

/// The table with the least modelled time that it finds. With `drift`, that is the time to be
/// expected later.
[[nodiscard]] SlotTable place_for_time(const Profile& profile, const SlotRule& rule,
                                       const Drift& drift, const Topology& topology,
                                       const CostSpec& spec);

}  // namespace switchyard
