#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "placement/placement.h"

namespace switchyard {

/// Shares each expert's tokens among its replicas so that the busiest device of an EP group has the
/// fewest that it can: the linear program of DeepSeek's LPLB, solved exactly in whole tokens.
/// Returns each replica's tokens, by expert and then in the order of `Group::replicas`.
[[nodiscard]] std::vector<std::int64_t> solve_replicas(Placement::Group group, std::int32_t devices,
                                                       std::span<const std::int64_t> tokens);

}  // namespace switchyard
