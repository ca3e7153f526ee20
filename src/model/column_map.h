#pragma once

#include <span>
#include <vector>

#include "kernels/backend.h"

namespace switchyard {

/// Lays a matrix's columns out anew, in pieces of equal width. A piece may be copied to several
/// places or to none, and a place may be left zero.
class ColumnMap {
 public:
  static constexpr std::int32_t kZeros = -1;

  /// `source` has, for each piece of a new row, its number among the `pieces` of an old one.
  ColumnMap(kernels::Backend& backend, std::int32_t pieces, std::span<const std::int32_t> source);

  void forward(kernels::Matrix from, kernels::Matrix out) const;
  /// Fills `grad_from` with the sums of its pieces' copies.
  void backward(kernels::Matrix grad_out, kernels::Matrix grad_from) const;

 private:
  kernels::Backend& backend_;
  std::int64_t old_pieces_, new_pieces_;
  std::int64_t block_;  ///< the rows that the lists below cover
  std::vector<std::int32_t> source_, starts_, copies_;
};

}  // namespace switchyard
