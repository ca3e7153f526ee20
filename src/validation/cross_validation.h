#pragma once

// What fits of kernels and of libraries share.

#include "validation/cases.h"

namespace switchyard {

/// One measurement, as a fit saw it. An error is modelled over measured time, less one.
struct FittedPoint {
  const Case* measured = nullptr;
  bool held_out = false;              ///< no fit saw it
  double fitted_error = kNaN;         ///< under the final constants, if it was fitted
  double left_out_error = kNaN;       ///< under constants that never saw its shape
  std::optional<bool> in_range = {};  ///< of those constants
  // For kernels, two baselines: the data sheet's roofline, and one with a floor and efficiencies
  // that were fitted without its shape.
  double roofline_error = kNaN, floor_roofline_error = kNaN;
};

struct FittedConstant {
  std::string key, shown;
  double value = 0;
  bool determined = false;
};

struct ConstantsReport {
  std::vector<FittedPoint> points;
  std::vector<FittedConstant> constants;
  std::vector<std::string> notes;
};

using FittedPoints = std::vector<FittedPoint*>;

/// Deals the points into folds, all of one shape into the same. None if there is only one shape.
[[nodiscard]] std::vector<FittedPoints> folds_of(const FittedPoints& points,
                                                 bool by_machine = false);
/// The points that are not in `fold`.
[[nodiscard]] FittedPoints without(const FittedPoints& points, const FittedPoints& fold);

/// Holds 80% of the left-out errors. Without any, it is assumed from the fitted ones, and a
/// few that happen to be small do not make it narrow.
[[nodiscard]] double left_out_spread(const FittedPoints& points);

/// `standard_errors` are those of `fit_constants`.
[[nodiscard]] std::vector<FittedConstant> described(std::span<const Constant> constants,
                                                    std::span<const double> standard_errors,
                                                    const std::string& prefix);

}  // namespace switchyard
