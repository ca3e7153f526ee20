#pragma once

// A fit, and how well it predicts measurements that it has not seen.

#include <algorithm>

#include "network/calibration.h"

namespace switchyard {

struct CalibrationRequest {
  /// Patterns, as a shell takes them. Each must name some series.
  std::vector<std::string> series = {};    ///< the only ones to use; none for all
  std::vector<std::string> hold_out = {};  ///< those never to fit; none for `usual_split`
};

/// A median error above this gets a note.
inline constexpr double kPoorFit = 0.15;

/// Of measurements, or of a table's rows.
template <class Point>
[[nodiscard]] std::vector<std::string> series_in(const std::vector<Point>& points) {
  std::vector<std::string> series(points.size());
  std::ranges::transform(points, series.begin(), &Point::series);
  return series;
}

template <class Point>
[[nodiscard]] std::vector<Point> those(const std::vector<Point>& points,
                                       const std::vector<bool>& marks, bool marked) {
  std::vector<Point> some;
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (marks[i] == marked) some.push_back(points[i]);
  }
  return some;
}

/// For each of `series`, whether a pattern names it. Refuses a pattern of `flag` that names none.
[[nodiscard]] std::vector<bool> named_by(const std::vector<std::string>& patterns, const char* flag,
                                         const std::vector<std::string>& series);

/// Leaves those that `request.series` names, if it names any.
template <class Point>
void keep_series(std::vector<Point>& points, const CalibrationRequest& request) {
  if (!request.series.empty())
    points = those(points, named_by(request.series, "--series", series_in(points)), true);
}

/// Errors are modelled over measured time, less one.
struct CalibrationReport {
  std::vector<Measurement> points;
  Fit fit;
  std::vector<double> fitted;    ///< of `fit`; NaN for a point that it never saw
  std::vector<double> left_out;  ///< of a fit that did not see the point; otherwise NaN
  std::string left_out_text;
  std::vector<std::string> notes;
};

[[nodiscard]] CalibrationReport calibrate_topology(const Topology& given,
                                                   std::vector<Measurement> points,
                                                   const CalibrationRequest& request);

/// A quantile of the errors' sizes. NaN takes no part.
[[nodiscard]] double error_at(std::vector<double> errors, double share);
/// The even `Spread` that holds 80% of them.
[[nodiscard]] double spread_of(std::vector<double> errors);

}  // namespace switchyard
