#pragma once

#include <memory>
#include <span>

#include "routing/group_limit.h"
#include "routing/source.h"

namespace switchyard {

/// Each expert's chance of being among a token's k choices, in proportion to its count but at most
/// 1. At least k counts are positive.
[[nodiscard]] std::vector<double> inclusion_chances(std::span<const double> counts, double k);

/// Draws k distinct experts a token with just those chances, and weights each 1/k. `counts` are
/// [layer, expert].
[[nodiscard]] std::unique_ptr<Source> count_sampler(std::uint64_t seed,
                                                    std::span<const double> counts,
                                                    std::int32_t experts, std::int32_t k,
                                                    GroupLimit limit = {});

/// Of one layer's assignments, those that go to other experts than their counts say. A group has a
/// fixed share of the choices of a token that draws it, which an expert that is hot enough
/// outgrows.
[[nodiscard]] double share_moved_by_limit(std::span<const double> counts, std::int32_t k,
                                          GroupLimit limit);

}  // namespace switchyard
