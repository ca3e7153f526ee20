#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/ids.h"

namespace switchyard {

/// Adds up one kind of record over a step's micro-batches, for each layer.
template <class T>
class MicroBatchAccumulator {
 public:
  explicit MicroBatchAccumulator(std::int32_t micro_batches) : needed_(micro_batches > 1) {}

  /// Turns one pass's values into those of the step so far.
  void add(Pass pass, std::span<T> values) {
    if (!needed_) return;
    sums_.resize(std::max<std::size_t>(sums_.size(), pass.layer + 1));
    std::vector<T>& sum = sums_[pass.layer];
    if (pass.micro_batch > 0) std::ranges::transform(values, sum, values.begin(), std::plus());
    sum.assign(values.begin(), values.end());
  }

 private:
  bool needed_;
  std::vector<std::vector<T>> sums_;
};

}  // namespace switchyard
