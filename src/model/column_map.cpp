#include "model/column_map.h"

#include <algorithm>
#include <numeric>

namespace switchyard {
namespace {

/// Some rows, with each piece as a row of its own.
kernels::Matrix as_pieces(kernels::Matrix all, std::int64_t first, std::int64_t rows,
                          std::int64_t pieces) {
  return all.slice(first, rows).cut_rows(pieces);
}

}  // namespace

ColumnMap::ColumnMap(kernels::Backend& backend, std::int32_t pieces,
                     std::span<const std::int32_t> source)
    : backend_(backend),
      old_pieces_(pieces),
      new_pieces_(std::ssize(source)),
      block_(std::max<std::int64_t>(1, 16384 / new_pieces_)),
      starts_(block_ * old_pieces_ + 1) {
  for (std::int32_t row = 0; row < block_; ++row) {
    for (const std::int32_t piece : source)
      source_.push_back(piece == kZeros ? kZeros : row * pieces + piece);
  }
  for (std::int32_t place = 0; place < std::ssize(source_); ++place) {
    if (source_[place] == kZeros) continue;
    copies_.push_back(place);
    ++starts_[source_[place] + 1];
  }
  std::ranges::stable_sort(copies_, {}, [&](std::int32_t place) { return source_[place]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

void ColumnMap::forward(kernels::Matrix from, kernels::Matrix out) const {
  for (std::int64_t first = 0; first < from.rows; first += block_) {
    const std::int64_t rows = std::min(block_, from.rows - first);
    backend_.gather_rows(as_pieces(from, first, rows, old_pieces_), source_,
                         as_pieces(out, first, rows, new_pieces_));
  }
}

void ColumnMap::backward(kernels::Matrix grad_out, kernels::Matrix grad_from) const {
  for (std::int64_t first = 0; first < grad_out.rows; first += block_) {
    const std::int64_t rows = std::min(block_, grad_out.rows - first);
    backend_.sum_rows(as_pieces(grad_out, first, rows, new_pieces_), {starts_, copies_},
                      as_pieces(grad_from, first, rows, old_pieces_));
  }
}

}  // namespace switchyard
