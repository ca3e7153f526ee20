#include "tools/sweep_summary.h"

#include <fstream>

#include "analysis/figures.h"
#include "store/lock.h"

namespace switchyard {

void check_sweep_summary(const std::filesystem::path& folder, bool replace) {
  const std::filesystem::path file = folder / "summary.csv";
  if (!exists(file)) return;
  std::string header;
  std::getline(open_input(file), header);
  check_output(file, replace || header.starts_with("file,routing_source,"));
}

std::vector<Summary> write_sweep_summary(Sweep& sweep, const std::filesystem::path& folder) {
  if (!exists(folder)) return {};
  // So that the last job to write it has seen the points of all the others.
  const OutputLock lock(folder / "summary.csv", OutputLock::IfTaken::wait);
  std::vector<Summary> runs;
  for (const std::filesystem::path& file : sweep.ended()) runs.push_back(summarize(file));
  if (runs.empty()) return runs;

  // Without their folder, so that it can be moved.
  std::vector<Summary> rows = runs;
  for (Summary& row : rows) {
    row.file = std::filesystem::path(row.file).filename().string();
    if (row.training)
      row.training->checkpoint =
          std::filesystem::path(row.training->checkpoint).filename().string();
  }
  write_text(folder / "summary.csv", to_csv(rows), true);
  return runs;
}

}  // namespace switchyard
