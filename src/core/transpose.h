#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace switchyard {

/// Of a matrix whose rows have so many columns.
[[nodiscard]] std::vector<float> transpose(std::span<const float> matrix, std::int64_t columns);

}  // namespace switchyard
