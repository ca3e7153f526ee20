#include "core/transpose.h"

#include <algorithm>

namespace switchyard {

std::vector<float> transpose(std::span<const float> matrix, std::int64_t columns) {
  constexpr std::int64_t kTile = 8;  // rows that are read side by side, and so stay in cache
  const std::int64_t rows = std::ssize(matrix) / columns;
  std::vector<float> out(matrix.size());
  for (std::int64_t tile = 0; tile < rows; tile += kTile) {
    for (std::int64_t c = 0; c < columns; ++c) {
      for (std::int64_t r = tile; r < std::min(rows, tile + kTile); ++r)
        out[c * rows + r] = matrix[r * columns + c];
    }
  }
  return out;
}

}  // namespace switchyard
