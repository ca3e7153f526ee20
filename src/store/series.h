#pragma once

// Reading the finished steps of a result.

#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "core/blocks.h"
#include "core/numbers.h"
#include "store/result.h"

namespace switchyard {

inline double total(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

/// Of the values that are not NaN.
inline double mean(std::vector<double> values) {
  std::erase_if(values, [](double x) { return std::isnan(x); });
  return ratio(total(values), static_cast<double>(values.size()));
}

/// Some steps of a dataset whose first axis is the step.
inline std::vector<double> steps_of(const Result& result, const std::string& dataset,
                                    std::int64_t first, std::int64_t count) {
  Slab box = result.slab(dataset, {first});
  box.count[0] = count;
  return result.read<double>(dataset, box);
}

inline std::vector<double> finished(const Result& result, const std::string& dataset) {
  return steps_of(result, dataset, 0, result.steps_done());
}

/// Visits the last axis at each finished step and layer, a block of steps in memory at a time.
template <class Visit>
void for_each_pass(const Result& result, const std::string& dataset, const Visit& visit) {
  const Slab step = result.slab(dataset, {0});
  const std::int64_t block = divide_up(1 << 20, std::max<std::int64_t>(1, step.size()));
  for (std::int64_t first = 0; first < result.steps_done(); first += block) {
    const auto values =
        steps_of(result, dataset, first, std::min(block, result.steps_done() - first));
    for (std::size_t at = 0; at < values.size(); at += step.count.back()) {
      visit(std::span(values).subspan(at, step.count.back()));
    }
  }
}

}  // namespace switchyard
