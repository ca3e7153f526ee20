#pragma once

// What can be proved of a packing.

#include "placement/packing.h"

namespace switchyard {

/// Of a problem that is searched exhaustively.
inline constexpr std::int32_t kMostSlots = 24;

/// No packing has a lighter busiest device, whether it fills its slots or not.
[[nodiscard]] double least_busiest(std::span<const double> loads, Shelves shelves);

/// Replaces `table` by the best of all packings, if that is better than it. With `fill`, they use
/// every spare slot. Returns false if there were too many to go through.
bool search_all(std::span<const double> loads, Shelves shelves, bool fill, SlotTable& table);

}  // namespace switchyard
