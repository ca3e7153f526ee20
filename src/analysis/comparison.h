#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/progress.h"
#include "store/result.h"

namespace switchyard {

/// A setting, the topology, or an input's contents.
struct SetupDifference {
  std::string key, first, second;
};

struct DatasetDifference {
  std::string dataset;
  bool reshaped = false;  ///< then nothing below is known
  std::optional<std::int64_t> step = {};
  /// Of its first value that differs: each axis's name, and the place along it.
  std::vector<std::pair<std::string, std::int64_t>> at = {};
  std::string first = {}, second = {};  ///< that value in each
  std::int64_t differing = 0, values = 0;
  double largest = 0;           ///< gap; NaN where only one has a number
  double largest_relative = 0;  ///< over the larger of the two
};

/// Two results, over the steps that both have finished. What was measured is left out.
struct Comparison {
  std::vector<SetupDifference> setup;
  std::array<std::int64_t, 2> steps_done{};
  std::int64_t compared = 0;                ///< datasets that both have
  std::vector<std::string> unmatched;       ///< those that only one has, or has finished
  std::vector<DatasetDifference> datasets;  ///< the earliest first

  [[nodiscard]] bool same() const {
    return setup.empty() && datasets.empty() && unmatched.empty() && steps_done[0] == steps_done[1];
  }
};

[[nodiscard]] Comparison compare_results(const Result& first, const Result& second,
                                         const StageProgress& progress);

}  // namespace switchyard
