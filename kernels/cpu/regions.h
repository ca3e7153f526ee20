#pragma once

#include <algorithm>

#include "kernels/cpu/backend.h"

namespace switchyard::kernels::cpu {

inline constexpr std::int64_t kColumns = 4 * kPanel;  // columns of a task

/// A rectangle of the result.
struct Region {
  std::int64_t row, rows, column, columns;
};

enum class Write : std::uint8_t { store, stream, add };

/// Where a region of a weight gradient goes.
struct SumTarget {
  float* first;
  std::int64_t stride;
  Write write;
};

/// Fills [region.rows, kRibbon] from float32 weights, with zeros beyond their last output.
/// `weights` is [inputs, outputs], or [outputs, inputs] if `transpose`.
inline void gather_ribbon(const VectorCode& code, const float* weights, bool transpose,
                          WeightShape shape, Region region, float* ribbon) {
  const std::int64_t columns = std::min(kRibbon, shape.outputs - region.column);
  if (columns < kRibbon) std::fill_n(ribbon, region.rows * kRibbon, 0.0F);
  if (columns > 0 && transpose) {
    code.transpose(weights + region.column * shape.inputs + region.row, shape.inputs, columns,
                   region.rows, ribbon, kRibbon);
  } else if (columns > 0) {
    code.copy_rows(weights + region.row * shape.outputs + region.column, shape.outputs, region.rows,
                   columns, ribbon, kRibbon);
  }
}

/// Block `i` of the equal blocks, of at most `height` rows, that `rows` rows are cut into.
inline Region region_of(std::int64_t i, std::int64_t rows, std::int64_t height, std::int64_t column,
                        std::int64_t columns) {
  const std::int64_t count = divide_up(rows, height);
  const std::int64_t first = rows * i / count;
  return {first, rows * (i + 1) / count - first, column, std::min(kColumns, columns - column)};
}

/// As much of a region as lies within `m`.
inline Strip strip_of(Matrix m, Region region) {
  const std::int64_t rows = std::min(region.rows, m.rows - region.row);
  const std::int64_t columns = std::min(region.columns, m.columns - region.column);
  if (rows <= 0 || columns <= 0) return {};
  return {from_column(m, region.column).row(region.row), rows, columns * size_of(m.dtype),
          m.row_bytes()};
}

}  // namespace switchyard::kernels::cpu
