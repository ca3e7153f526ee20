#include <algorithm>

#include "analysis/figures.h"
#include "cli/options.h"
#include "core/error.h"
#include "render/summary_text.h"

namespace switchyard::cli {
namespace {

namespace fs = std::filesystem;

Usage show_usage() {
  return {
      "show",
      "RESULT.h5|DIR... [--json | --csv | --ranking]",
      "Prints drops, imbalance, traffic, time by phase and stragglers: in full for one result,\n"
      "side by side for several. A result may be unfinished, or still running.",
      {{"json", "", "a list with an object for each run"},
       {"csv", "", "a row for each run"},
       {"ranking", "", "as JSON, each run's modelled step over the fastest, with its range"}},
      "  switchyard show first.h5\n"
      "  switchyard show top-k --csv"};
}

}  // namespace

int show(Arguments arguments) {
  const Options options(show_usage(), arguments);
  if (options.helped()) return 0;
  options.exclude("json", "csv");
  options.exclude("ranking", "csv");
  std::vector<Summary> runs;
  for (const std::string& path : options.operands(1, arguments.size())) {
    std::ranges::move(
        fs::is_directory(path) ? summarize_folder(path) : std::vector{summarize(path)},
        std::back_inserter(runs));
  }
  fmt::print("{}", options.has("ranking") ? ranking_json(runs)
                   : options.has("json")  ? to_json(runs)
                   : options.has("csv")   ? to_csv(runs)
                   : runs.size() == 1     ? describe_run(runs.front())
                                          : compare_runs(runs));
  return 0;
}

}  // namespace switchyard::cli
