#include "network/hold_out.h"

#include <fnmatch.h>

#include <cmath>
#include <set>

#include "core/error.h"
#include "core/numbers.h"
#include "core/text.h"
#include "network/exchange_cost.h"
#include "network/validation.h"

namespace switchyard {
namespace {

constexpr std::size_t kFewPoints = 8;

std::vector<std::string> notes_on(const CalibrationReport& report, const Topology& machine) {
  std::vector<std::string> notes;
  for (std::size_t t = 0; t < machine.tiers.size(); ++t) {
    if (report.fit.topology.tiers[t].bandwidth == machine.tiers[t].bandwidth) continue;
    notes.push_back(fmt::format(
        "the measurements are faster than the {}/s of the tier {}, so its bandwidth was "
        "raised; check the topology, the ranks a node and the collective",
        format_bytes(machine.tiers[t].bandwidth.value), machine.tiers[t].name));
  }
  if (const std::vector<std::string>& lone = report.fit.outliers; !lone.empty()) {
    const std::size_t shown = std::min<std::size_t>(lone.size(), 5);
    notes.push_back(
        fmt::format("not fitted, as far off the curve of the sizes around: {}{}",
                    joined(std::span(lone).first(shown), ", "),
                    shown < lone.size() ? fmt::format(" and {} more", lone.size() - shown) : ""));
  }
  if (report.points.size() < kFewPoints && report.fit.outliers.empty() &&
      error_at(report.fitted, 1) > kPoorFit) {
    notes.emplace_back(
        "a point is far off, and among so few a bad one moves the fit; measure more sizes");
  }
  if (error_at(report.fitted, 0.5) > kPoorFit) {
    notes.emplace_back(
        "the fit is poor; check that all series are of this machine, and the ranks a node");
  }
  return notes;
}

}  // namespace

std::vector<bool> named_by(const std::vector<std::string>& patterns, const char* flag,
                           const std::vector<std::string>& series) {
  std::vector<bool> named(series.size());
  for (const std::string& pattern : patterns) {
    bool any = false;
    for (std::size_t i = 0; i < series.size(); ++i) {
      if (fnmatch(pattern.c_str(), series[i].c_str(), 0) == 0) named[i] = any = true;
    }
    if (any) continue;
    const std::set known(series.begin(), series.end());
    refuse("{} {} names no series; {}", flag, pattern,
           suggestion(pattern, std::vector(known.begin(), known.end())));
  }
  return named;
}

CalibrationReport calibrate_topology(const Topology& given, std::vector<Measurement> points,
                                     const CalibrationRequest& request) {
  const Topology machine = with_library_folded_in(given);
  keep_series(points, request);
  std::erase_if(points, [](const Measurement& point) { return point.ranks == 1; });
  if (points.empty())
    refuse("every measurement has one rank, which uses no link; measure on several");
  std::vector<std::string> notes = place_ranks(machine, points);

  Calibrator calibrator(machine);
  const bool held = !request.hold_out.empty();
  const Split split = held ? Split{named_by(request.hold_out, "--hold-out", series_in(points)),
                                   joined(request.hold_out, ", ")}
                           : usual_split(calibrator, points);
  const std::vector<Measurement> rest = those(points, split.left_out, false);
  if (rest.empty()) refuse("--hold-out names every series; leave some to fit");
  const Fit trial = calibrator.fit(rest);

  CalibrationReport report;
  report.fit = held || rest.size() == points.size() ? trial : calibrator.fit(points);
  report.left_out_text =
      split.description + (held ? ", never fitted" : ", predicted by a separate fit to the rest");
  for (std::size_t i = 0; i < points.size(); ++i) {
    const auto error = [&](const Fit& fit) {
      return calibrator.predict(fit.topology, points[i]) / points[i].seconds - 1;
    };
    report.fitted.push_back(held && split.left_out[i] ? kNaN : error(report.fit));
    report.left_out.push_back(split.left_out[i] ? error(trial) : kNaN);
  }

  std::vector<std::string> series;
  for (const Measurement& point : held ? rest : points) {
    if (std::ranges::count(series, point.series) == 0) series.push_back(point.series);
  }
  if (auto& record = report.fit.topology.calibration) {
    record->source = joined(series, ", ");
    // Series that are held out leave no trace in the file, so the rest are split again.
    const CalibrationReport tested = held ? calibrate_topology(given, rest, {}) : report;
    if (const double spread = spread_of(tested.left_out); spread > 0)
      record->spread = std::max(spread, spread_of(tested.fitted));
  }
  report.points = std::move(points);
  report.notes = std::move(notes);
  std::ranges::move(notes_on(report, machine), std::back_inserter(report.notes));
  return report;
}

double spread_of(std::vector<double> errors) {
  for (double& error : errors) error = std::log1p(error);
  const double spread = error_at(std::move(errors), 0.8);
  return std::isnan(spread) ? spread : std::round(1000 * spread) / 1000;
}

double error_at(std::vector<double> errors, double share) {
  std::erase_if(errors, [](double error) { return std::isnan(error); });
  for (double& error : errors) error = std::abs(error);
  return quantile(errors, share);
}

}  // namespace switchyard
