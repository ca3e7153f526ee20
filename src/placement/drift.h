#pragma once

// How one layer's loads may differ, later, from those that were seen.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace switchyard {

inline constexpr std::int32_t kMostWindows = 24;

/// Of an expert with the mean load, if nothing says otherwise.
inline constexpr double kUsualDrift = 0.15;

/// Later loads as a normal distribution, in the units of the loads. All is empty if they stay.
struct Drift {
  std::vector<double> expected = {};  ///< by expert
  std::vector<double> variance = {};  ///< by expert, of its own change
  /// [expert, window]: changes that come together, as they did in each window.
  std::vector<double> together = {};
  /// The part of the variances, summed, that was seen or stated, and not just assumed.
  double evident = 0;
};

/// `windows` are the loads of some spans of time or kinds of text, which add up to a multiple of
/// `loads`. `stated` is the standard deviation of a mean expert's relative change beyond those.
[[nodiscard]] Drift drift_of(std::span<const double> loads,
                             std::span<const std::vector<double>> windows,
                             std::optional<double> stated);

}  // namespace switchyard
