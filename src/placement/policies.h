#pragma once

#include <cstdint>

#include "core/random.h"
#include "placement/placement.h"

namespace switchyard {

/// The largest divisor of `devices` that is at most `experts`.
[[nodiscard]] std::int32_t default_ep_size(std::int32_t devices, std::int32_t experts);

// Each policy fills the slots of one group.

/// Consecutive experts share a device; the first experts mod devices of them hold one more.
[[nodiscard]] SlotTable place_contiguous(std::int32_t experts, std::int32_t devices);
/// Expert e is on device e mod devices.
[[nodiscard]] SlotTable place_round_robin(std::int32_t experts, std::int32_t devices);
/// As contiguous, but the devices with one more are spread evenly, so that any equal runs of
/// devices hold nearly equally many.
[[nodiscard]] SlotTable place_spread(std::int32_t experts, std::int32_t devices);
/// As contiguous, with the experts shuffled.
[[nodiscard]] SlotTable place_random(std::int32_t experts, std::int32_t devices,
                                     const RandomStream& stream);

}  // namespace switchyard
