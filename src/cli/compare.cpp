#include "analysis/comparison.h"
#include "cli/options.h"
#include "core/text.h"
#include "formats/json_output.h"
#include "render/progress.h"
#include "render/table.h"

namespace switchyard::cli {
namespace {

Usage compare_usage() {
  return {
      "compare",
      "A.h5 B.h5 [--json]",
      "Says whether two results are the same experiment and bitwise identical, and if not, where\n"
      "they first differ and by how much. Measured times, ranks and paths do not count. The\n"
      "status is 0 if they are the same, and 1 if not.",
      {{"json", "", "an object with every difference"}},
      "  switchyard compare laptop.h5 cluster.h5"};
}

std::string place_of(const DatasetDifference& found) {
  std::vector<std::string> parts;
  parts.reserve(found.at.size());
  for (const auto& [axis, at] : found.at) parts.push_back(fmt::format("{} {}", axis, at));
  return joined(parts, ", ");
}

std::string bits_text(const Comparison& found) {
  const std::int64_t steps = std::ranges::min(found.steps_done);
  if (found.datasets.empty() && steps == 0) return "They have no finished step in common.\n";
  if (found.datasets.empty()) {
    return fmt::format("Bitwise identical, in {} over {}.\n", counted(found.compared, "dataset"),
                       counted(steps, "step"));
  }
  std::vector<Row> rows = {
      {"dataset", "first at", "values that differ", "largest gap", "relative"}};
  for (const DatasetDifference& one : found.datasets) {
    rows.push_back({one.dataset, one.reshaped ? "another shape" : place_of(one)});
    if (one.reshaped) continue;
    rows.back().push_back(
        fmt::format("{} of {}", with_commas(one.differing), with_commas(one.values)));
    if (one.dataset == "execute/checksum") continue;
    rows.back().push_back(fmt::format("{:.3g}", one.largest));
    rows.back().push_back(fmt::format("{:.2g}", one.largest_relative));
  }
  const DatasetDifference& first = found.datasets.front();
  return fmt::format(
      "Not bitwise identical. They first differ in {}{}.\n{}", printable(first.dataset),
      first.reshaped ? ", which has another shape"
                     : fmt::format(" at {}: {} against {}", printable(place_of(first)), first.first,
                                   first.second),
      columns(rows, "llr"));
}

std::string comparison_text(const Comparison& found, const Result& a, const Result& b) {
  std::string text = "The same experiment.\n";
  if (!found.setup.empty()) {
    std::vector<Row> rows = {{"", a.name(), b.name()}};
    for (const auto& [key, first, second] : found.setup)
      rows.push_back({key, first.empty() ? "none" : first, second.empty() ? "none" : second});
    text = "Different experiments.\n" + columns(rows, "l");
  }
  if (a.steps_done() != b.steps_done()) {
    text +=
        fmt::format("{} has {}, and {} has {}.\n", printable(a.name()),
                    counted(a.steps_done(), "finished step"), printable(b.name()), b.steps_done());
  }
  if (!found.unmatched.empty())
    text += fmt::format("Only one has {}.\n", printable(joined(found.unmatched, ", ")));
  text += bits_text(found);
  if (found.datasets.empty() || !found.setup.empty()) return text;
  std::vector<Row> rows;
  for (const char* key : {"version", "commit", "compiler", "gpu", "gpu_libraries"}) {
    if (a.text(key) != b.text(key))
      rows.push_back({key, a.text(key).value_or("none"), b.text(key).value_or("none")});
  }
  return rows.empty()
             ? text
             : text + "They also come from different builds or GPUs.\n" + columns(rows, "l");
}

Json comparison_json(const Comparison& found) {
  Json all = {{"same", found.same()},
              {"same_experiment", found.setup.empty()},
              {"same_bits", found.datasets.empty() && std::ranges::min(found.steps_done) > 0},
              {"steps_done", found.steps_done},
              {"settings", Json::object()},
              {"only_in_one", found.unmatched},
              {"differences", Json::array()}};
  for (const auto& [key, first, second] : found.setup)
    all["settings"][key] = Json::array({first, second});
  for (const DatasetDifference& one : found.datasets) {
    Json entry = {{"dataset", one.dataset}, {"other_shape", one.reshaped}};
    for (const auto& [axis, at] : one.at) entry["first_at"][axis] = at;
    if (!one.reshaped) {
      entry.update({{"first_values", Json::array({one.first, one.second})},
                    {"differing", one.differing},
                    {"values", one.values},
                    {"largest_gap", one.largest},
                    {"largest_relative_gap", one.largest_relative}});
    }
    all["differences"].push_back(entry);
  }
  return all;
}

}  // namespace

int compare(Arguments arguments) {
  const Options options(compare_usage(), arguments);
  if (options.helped()) return 0;
  ProgressBar bar{Transport()};
  const StageProgress progress = bar.stages();
  const Result first(options.operands(2, 2)[0]);
  const Result second(options.operands(2, 2)[1]);
  const Comparison found = compare_results(first, second, progress);
  bar.clear();
  fmt::print("{}", options.has("json") ? dump(comparison_json(found), 2) + '\n'
                                       : comparison_text(found, first, second));
  return found.same() ? 0 : 1;
}

}  // namespace switchyard::cli
