#include <algorithm>

#include "analysis/figures.h"
#include "cli/options.h"
#include "core/error.h"
#include "render/summary_text.h"
#include "store/result.h"

namespace switchyard::cli {
namespace {

namespace fs = std::filesystem;

Usage show_usage() {
  return {
      "show",
      "RESULT.h5|DIR... [--json | --csv]",
      "Prints drops, imbalance, traffic, time by phase and stragglers: in full for one result,\n"
      "side by side for several. A result may be unfinished, or still running.",
      {{"json", "", "a list with an object for each run"}, {"csv", "", "a row for each run"}},
      "  switchyard show first.h5\n"
      "  switchyard show top-k --csv"};
}

/// Orders runs by their settings, numbers as numbers.
std::vector<std::pair<std::string, double>> sort_key(const Summary& run) {
  std::vector<std::pair<std::string, double>> key;
  for (const Setting& setting : declared_settings()) {
    const auto value = setting.get(run.settings);
    const bool numeric = value && (value->is<double>() || value->is<std::int64_t>());
    key.emplace_back(numeric || !value ? "" : value->bare(), numeric ? value->number(0, 1e300) : 0);
  }
  return key;
}

/// A folder may also hold corpora and traces.
std::vector<Summary> results_in(const fs::path& folder) {
  std::vector<std::pair<decltype(sort_key({})), Summary>> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".h5" || !entry.is_regular_file() || !is_result(entry))
      continue;
    Summary run = summarize(entry.path());
    found.emplace_back(sort_key(run), run);
  }
  if (found.empty())
    refuse("{}: holds no results (.h5 files from `run` or `sweep`)", folder.string());
  std::ranges::sort(found, {},
                    [](const auto& run) { return std::tie(run.first, run.second.file); });
  std::vector<Summary> runs;
  runs.reserve(found.size());
  for (auto& run : found) runs.push_back(std::move(run.second));
  return runs;
}

}  // namespace

int show(Arguments arguments) {
  const Options options(show_usage(), arguments);
  if (options.helped()) return 0;
  options.exclude("json", "csv");
  std::vector<Summary> runs;
  for (const std::string& path : options.operands(1, arguments.size())) {
    std::ranges::move(fs::is_directory(path) ? results_in(path) : std::vector{summarize(path)},
                      std::back_inserter(runs));
  }
  fmt::print("{}", options.has("json")  ? to_json(runs)
                   : options.has("csv") ? to_csv(runs)
                   : runs.size() == 1   ? describe_run(runs.front())
                                        : compare_runs(runs));
  return 0;
}

}  // namespace switchyard::cli
