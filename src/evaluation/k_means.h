#pragma once

#include <span>
#include <vector>

#include "core/random.h"
#include "kernels/backend.h"

namespace switchyard {

/// Spherical k-means, started by k-means++, on rows of `width` values less their mean. Returns
/// each row's cluster. There are fewer than `count` if so few rows differ.
[[nodiscard]] std::vector<std::int32_t> cluster_rows(kernels::Backend& backend,
                                                     std::vector<float> rows, std::int64_t width,
                                                     std::int32_t count, RandomStream stream);

}  // namespace switchyard
