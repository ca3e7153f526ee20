#pragma once

#include <memory>
#include <span>

#include "routing/source.h"
#include "routing/systematic.h"

namespace switchyard {

/// Draws k distinct experts a token with their `inclusion_chances`, and weights each 1/k. `counts`
/// are [layer, expert].
[[nodiscard]] std::unique_ptr<Source> count_sampler(std::uint64_t seed,
                                                    std::span<const double> counts,
                                                    std::int32_t experts, std::int32_t k,
                                                    GroupLimit limit = {});

}  // namespace switchyard
