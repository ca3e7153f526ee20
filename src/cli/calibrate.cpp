#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "cli/options.h"
#include "core/error.h"
#include "core/numbers.h"
#include "experiment/experiment.h"
#include "formats/json_output.h"
#include "formats/measurements.h"
#include "network/validation.h"
#include "render/phrases.h"
#include "topology/file.h"

namespace switchyard::cli {
namespace {

constexpr double kPoorFit = 0.15;

Usage calibrate_usage() {
  return {
      "calibrate",
      "--topology T MEASUREMENTS... -o FITTED.toml [OPTIONS]",
      "Fits the efficiency, latency, message cost and ramp of a topology's tiers to even "
      "all-to-alls\n"
      "of one machine: nccl-tests logs, or CSV with the columns ranks, bytes_per_rank and "
      "time_us.\n"
      "A series is named by the column `series`, or else after its file.",
      {{"topology", "T", "the machine: a shipped name, or a path"},
       {"output,o", "FILE", "the fitted topology"},
       {"series", "PATTERN", "use only these series, as in 'h100_*'; may be repeated", true},
       {"hold-out", "PATTERN", "never fit these series, only predict them; may be repeated", true},
       {"per-node", "N", "ranks on each node, where the files do not say it or a node is a rack"},
       {"json", "", "print an object"},
       {"force", "", "replace the output if it exists"}},
      "  switchyard calibrate --topology dgx-h100 one-node.log four-nodes.log -o ours.toml\n"
      "  switchyard calibrate --topology ours.toml measured.csv --hold-out '*_64' -o check.toml"};
}

/// Which points the option's patterns name. Each pattern must name some.
std::vector<bool> named_by(const Options& options, const char* option,
                           const std::vector<Measurement>& points) {
  std::vector<bool> named(points.size());
  for (const std::string& pattern : options.all(option)) {
    std::set<std::string> series;
    bool any = false;
    for (std::size_t i = 0; i < points.size(); ++i) {
      series.insert(points[i].series);
      if (fnmatch(pattern.c_str(), points[i].series.c_str(), 0) == 0) named[i] = any = true;
    }
    if (any) continue;
    refuse("--{} {} names no series; {}", option, pattern,
           suggestion(pattern, std::vector(series.begin(), series.end())));
  }
  return named;
}

std::vector<Measurement> those(const std::vector<Measurement>& points,
                               const std::vector<bool>& marks, bool marked) {
  std::vector<Measurement> some;
  for (std::size_t i = 0; i < points.size(); ++i) {
    if (marks[i] == marked) some.push_back(points[i]);
  }
  return some;
}

std::vector<Measurement> read_points(const Options& options, const Topology& machine) {
  std::vector<Measurement> points;
  for (const std::string& file : options.operands(1, SIZE_MAX)) {
    std::ranges::move(read_measurements(file), std::back_inserter(points));
  }
  if (options.has("series")) points = those(points, named_by(options, "series", points), true);
  std::erase_if(points, [](const Measurement& point) { return point.ranks == 1; });
  if (points.empty())
    refuse("every measurement has one rank, which uses no link; measure on several");
  const auto per_node =
      options.has("per-node") ? options.value("per-node", "").integer(1, machine.node_size()) : 0;
  place_ranks(machine, static_cast<std::int32_t>(per_node), points);
  return points;
}

/// A fit, with its errors: modelled over measured, less one.
struct Report {
  std::vector<Measurement> points;
  Fit fit;
  std::vector<double> fitted;    ///< of the written topology; NaN for a point that it never saw
  std::vector<double> left_out;  ///< of a fit that did not see the point; otherwise NaN
  std::string left_out_text;
};

Report calibrated(const Options& options, const Topology& machine) {
  Report report;
  const std::vector<Measurement>& points = report.points = read_points(options, machine);
  Calibrator calibrator(machine);
  const bool held = options.has("hold-out");
  const Split split =
      held ? Split{named_by(options, "hold-out", points), joined(options.all("hold-out"), ", ")}
           : usual_split(calibrator, points);
  const std::vector<Measurement> rest = those(points, split.left_out, false);
  if (rest.empty()) refuse("--hold-out names every series; leave some to fit");
  const Fit trial = calibrator.fit(rest);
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
  if (auto& record = report.fit.topology.calibration) record->source = joined(series, ", ");
  return report;
}

/// Of the errors' sizes.
double error_at(std::vector<double> errors, double share) {
  std::erase_if(errors, [](double error) { return std::isnan(error); });
  for (double& error : errors) error = std::abs(error);
  return quantile(errors, share);
}

std::string report_json(const Report& report) {
  Json points = Json::array();
  for (std::size_t i = 0; i < report.points.size(); ++i) {
    const Measurement& point = report.points[i];
    points.push_back({{"series", point.series},
                      {"ranks", point.ranks},
                      {"per_node", point.per_node},
                      {"bytes_per_rank", point.bytes},
                      {"measured_seconds", point.seconds},
                      {"fitted_error", report.fitted[i]},
                      {"left_out_error", report.left_out[i]}});
  }
  Json parameters;
  for (const Finding& finding : report.fit.findings) {
    const Tier& tier = report.fit.topology.tiers[finding.tier];
    parameters[fmt::format("{}.{}", tier.name,
                           kFitParameterNames[static_cast<int>(finding.parameter)])] = {
        {"value", value_of(tier, finding.parameter)},
        {"fitted", finding.fitted},
        {"determined", finding.determined}};
  }
  return dump({{"fitted_median_error", error_at(report.fitted, 0.5)},
               {"fitted_worst_error", error_at(report.fitted, 1)},
               {"left_out_median_error", error_at(report.left_out, 0.5)},
               {"left_out_worst_error", error_at(report.left_out, 1)},
               {"left_out", report.left_out_text},
               {"parameters", parameters},
               {"points", points}},
              2) +
         '\n';
}

std::string parameters_text(const Fit& fit) {
  std::vector<Row> rows;
  for (const Finding& finding : fit.findings) {
    const Tier& tier = fit.topology.tiers[finding.tier];
    const double value = value_of(tier, finding.parameter);
    const bool rate = finding.parameter == FitParameter::efficiency;
    rows.push_back(
        {fmt::format("{}.{}", tier.name, kFitParameterNames[static_cast<int>(finding.parameter)]),
         rate ? fmt::format("{:.3f}", value) : seconds(value),
         rate ? fmt::format("({}/s)", bytes(value * tier.bandwidth.value)) : "",
         finding.fitted
             ? (finding.determined ? "fitted"
                                   : "fitted, but not determined: other values do as well")
             : (finding.determined ? "kept: the data agree" : "kept: not determined by the data")});
  }
  return columns(rows, "lrl");
}

std::string report_text(const Report& report, const Topology& machine) {
  const auto signed_percent = [](double error) {
    return std::isnan(error) ? "" : fmt::format("{:+.1f}%", 100 * error);
  };
  std::vector<Row> rows = {{"series", "ranks", "a node", "size", "measured", "fitted", "left out"}};
  for (std::size_t i = 0; i < report.points.size(); ++i) {
    const Measurement& point = report.points[i];
    rows.push_back({point.series, with_commas(point.ranks), with_commas(point.per_node),
                    bytes(point.bytes), seconds(point.seconds), signed_percent(report.fitted[i]),
                    signed_percent(report.left_out[i])});
  }
  std::vector<Row> errors = {{"", "median", "worst"}};
  errors.push_back(
      {"fitted", percent(error_at(report.fitted, 0.5)), percent(error_at(report.fitted, 1))});
  const double left_out = error_at(report.left_out, 0.5);
  errors.push_back(
      {"left out", percent(left_out), percent(error_at(report.left_out, 1)),
       std::isnan(left_out) ? "there are too few points to leave any out" : report.left_out_text});

  std::vector<std::string> notes;
  for (std::size_t t = 0; t < machine.tiers.size(); ++t) {
    if (report.fit.topology.tiers[t].bandwidth == machine.tiers[t].bandwidth) continue;
    notes.push_back(fmt::format(
        "the measurements are faster than the {}/s of the tier {}, so its bandwidth was "
        "raised; check the topology, the ranks a node and the collective",
        bytes(machine.tiers[t].bandwidth.value), machine.tiers[t].name));
  }
  if (error_at(report.fitted, 0.5) > kPoorFit) {
    notes.emplace_back(
        "the fit is poor; check that all series are of this machine, and the ranks a node");
  }
  return fmt::format(
      "Error at each point: modelled over measured time\n{}\nParameters\n{}\nErrors\n{}{}",
      columns(rows, "lr"), parameters_text(report.fit), columns(errors, "lrrl"), note_lines(notes));
}

}  // namespace

int calibrate(Arguments arguments) {
  const Options options(calibrate_usage(), arguments);
  if (options.helped()) return 0;
  const Topology machine = load_topology(options.required("topology", "dgx-h100"));
  const std::string output = options.required("output", "fitted.toml");
  check_output(output, options.has("force"));
  const Report report = calibrated(options, machine);
  write_text(output, to_toml(report.fit.topology), options.has("force"));
  fmt::print("{}", options.has("json") ? report_json(report) : report_text(report, machine));
  return 0;
}

}  // namespace switchyard::cli
