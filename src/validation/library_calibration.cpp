#include "validation/library_calibration.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/interrupt.h"
#include "core/text.h"
#include "validation/least_squares.h"

namespace switchyard {
namespace {

Extent extent_in(const Case& measured) {
  const auto* rings = std::get_if<RingCase>(&measured.model);
  return rings != nullptr ? extent_of(rings->load)
                          : std::get<ExchangeCase>(measured.model).pattern.extent();
}

/// The points by the `Evidence` that they are.
std::map<std::pair<bool, Reach>, FittedPoints> by_evidence(const FittedPoints& points) {
  std::map<std::pair<bool, Reach>, FittedPoints> all;
  for (FittedPoint* point : points) {
    const Extent extent = extent_in(*point->measured);
    all[{extent.rings, extent.reach()}].push_back(point);
  }
  return all;
}

/// Of the large points or of the others; if those are few, of all.
double spread_among(const FittedPoints& points, bool large) {
  constexpr std::size_t kEnough = 20;
  FittedPoints some = points;
  std::erase_if(some, [&](const FittedPoint* point) {
    return (extent_in(*point->measured).bytes > kLargeBytes) != large;
  });
  return left_out_spread(some.size() < kEnough ? points : some);
}

/// A library whose constants are being moved.
class LibraryFit {
 public:
  LibraryFit(const Library& start, FittedPoints points)
      : library_(start), sms_(start.sms), points_(std::move(points)) {
    check_interrupt();
    std::vector<Constant> constants = library().constants();
    std::erase_if(constants, [](const Constant& constant) { return *constant.value == 0; });
    std::vector<double> measured;
    for (const FittedPoint* point : points_) measured.push_back(point->measured->row.seconds);
    const std::vector<double> errors = fit_constants(
        constants, measured, [&](std::size_t i) { return seconds(*points_[i]->measured); });
    found = described(constants, errors, "");
    library().calibration = {};
    for (const FittedConstant& constant : found) {
      if (!constant.determined) library().calibration.undetermined.push_back(constant.key);
    }
  }

  [[nodiscard]] Library result() {
    library().sms = sms_;
    return library();
  }

  [[nodiscard]] double error(const FittedPoint* point) {
    return seconds(*point->measured) / point->measured->row.seconds - 1;
  }

  /// Once the points have their left-out errors.
  void record_evidence() {
    Library::Calibration& fit = library().calibration;
    std::set<std::string> series;
    for (const auto& [kind, points] : by_evidence(points_)) {
      Evidence evidence{spread_among(points, false), spread_among(points, true), 0, {1e300}, {0}};
      std::set<std::string> machines;
      std::set<std::int32_t> nodes;
      for (const FittedPoint* point : points) {
        const Extent extent = extent_in(*point->measured);
        evidence.ranks = std::max(evidence.ranks, extent.ranks);
        evidence.least = std::min(evidence.least, Bytes{std::ceil(extent.bytes)});
        evidence.most = std::max(evidence.most, Bytes{std::ceil(extent.bytes)});
        series.insert(point->measured->row.series);
        machines.insert(point->measured->machine->topology.name);
        nodes.insert(extent.nodes);
        evidence.sends |= extent.send;
      }
      evidence.machines.assign(machines.begin(), machines.end());
      if (nodes.size() == 1 && *nodes.begin() > 1) evidence.nodes = *nodes.begin();
      (kind.first ? fit.collectives : fit.exchanges)[static_cast<int>(kind.second)] = evidence;
    }
    fit.source = joined(std::vector(series.begin(), series.end()), ", ");
  }

  /// After `record_evidence`.
  [[nodiscard]] bool in_range(const FittedPoint* point) {
    const Case& measured = *point->measured;
    const Topology& topology = measured.machine->topology;
    Estimate time{seconds(measured)};
    if (const auto* rings = std::get_if<RingCase>(&measured.model)) {
      time.spread = spread_of(topology, library_, rings->load, rings->collective, time.value);
    } else {
      time.spread =
          std::get<ExchangeCase>(measured.model).pattern.estimate(topology, library_).spread;
    }
    return time.holds(measured.row.seconds);
  }

  std::vector<FittedConstant> found;

 private:
  Library& library() { return library_.value(); }  // NOLINT(bugprone-unchecked-optional-access)

  double seconds(const Case& measured) {
    const Topology& topology = measured.machine->topology;
    if (const auto* rings = std::get_if<RingCase>(&measured.model))
      return rings->load.seconds(topology, library().collectives.value_or(RingCosts()),
                                 rings->collective);
    const auto& exchange = std::get<ExchangeCase>(measured.model);
    library().sms = exchange.sms > 0 ? exchange.sms : sms_;
    return exchange.pattern.seconds(topology, library_);
  }

  std::optional<Library> library_;  ///< in the form that the cost model takes
  std::int32_t sms_;
  FittedPoints points_;
};

}  // namespace

Library calibrate_library(const Library& start, ConstantsReport& report) {
  FittedPoints seen, held_out;
  for (FittedPoint& point : report.points) (point.held_out ? held_out : seen).push_back(&point);

  LibraryFit all(start, seen);
  for (FittedPoint* point : seen) point->fitted_error = all.error(point);
  const std::vector<FittedPoints> folds = folds_of(seen);
  std::vector<LibraryFit> trials;
  for (const FittedPoints& fold : folds) {
    LibraryFit& trial = trials.emplace_back(start, without(seen, fold));
    for (FittedPoint* point : fold) point->left_out_error = trial.error(point);
  }
  for (std::size_t i = 0; i < folds.size(); ++i) {
    trials[i].record_evidence();
    for (FittedPoint* point : folds[i]) point->in_range = trials[i].in_range(point);
  }
  all.record_evidence();
  for (FittedPoint* point : held_out) {
    point->left_out_error = all.error(point);
    point->in_range = all.in_range(point);
  }
  if (folds.empty()) {
    report.notes.emplace_back(
        "only one shape and job size was measured, so nothing tests the fit, and its range is "
        "assumed");
  }
  if (const std::string& source = start.calibration.source;
      !source.empty() && source == all.result().calibration.source) {
    report.notes.emplace_back(
        "the library that the fit starts from has seen these series, which flatters the errors of "
        "what is left out");
  }
  report.constants = all.found;
  return all.result();
}

}  // namespace switchyard
