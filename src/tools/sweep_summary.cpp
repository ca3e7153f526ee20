#include "tools/sweep_summary.h"

#include <fstream>

#include "analysis/figures.h"
#include "core/files.h"
#include "core/interrupt.h"
#include "store/lock.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSummaryStart = "file,routing_source,";

using CsvRow = std::vector<std::string>;

/// The header first. Cells keep their quotes, so that they are written back as they were.
std::vector<CsvRow> csv_rows(std::string_view text) {
  std::vector<CsvRow> rows;
  CsvRow row;
  bool quoted = false;
  for (std::size_t start = 0, at = 0; at < text.size(); ++at) {
    quoted = quoted != (text[at] == '"');
    if (quoted || (text[at] != ',' && text[at] != '\n')) continue;
    row.emplace_back(text.substr(start, at - start));
    start = at + 1;
    if (text[at] == '\n') rows.push_back(std::exchange(row, {}));
  }
  return rows;
}

/// Rows by their files' names, under the columns of all of them.
class SummaryTable {
 public:
  /// Takes those rows of a summary whose files are `wanted`.
  void add(std::string_view text, const std::set<std::string>& wanted) {
    if (!text.starts_with(kSummaryStart)) return;
    std::vector<CsvRow> rows = csv_rows(text);
    std::vector<std::size_t> places;
    for (std::size_t i = 1; i < rows.size(); ++i) {
      std::string name = rows[i].front();
      std::erase(name, '"');
      if (!wanted.contains(name) || rows[i].size() != rows[0].size()) continue;
      if (places.empty())
        for (const std::string& column : rows[0]) places.push_back(place_of(column));
      CsvRow& row = rows_[name] = CsvRow(header_.size());
      for (std::size_t c = 0; c < places.size(); ++c) row[places[c]] = std::move(rows[i][c]);
    }
  }

  [[nodiscard]] bool has(const std::string& name) const { return rows_.contains(name); }
  [[nodiscard]] std::int64_t size() const { return std::ssize(rows_); }

  [[nodiscard]] std::int64_t diverged() const {
    const std::size_t column = std::ranges::find(header_, "diverged") - header_.begin();
    return std::ranges::count_if(rows_, [&](const auto& row) {
      return column < row.second.size() && row.second[column] == "true";
    });
  }

  [[nodiscard]] std::string csv(const std::vector<std::string>& order) const {
    std::string text = joined(header_, ",") + '\n';
    for (const std::string& name : order) {
      const auto row = rows_.find(name);
      if (row == rows_.end()) continue;
      text += joined(row->second, ",");
      text.append(header_.size() - row->second.size(), ',') += '\n';
    }
    return text;
  }

 private:
  std::size_t place_of(const std::string& column) {
    const std::size_t place = std::ranges::find(header_, column) - header_.begin();
    if (place == header_.size()) header_.push_back(column);
    return place;
  }

  CsvRow header_;
  std::map<std::string, CsvRow> rows_;
};

/// Without their folder, so that it can be moved.
std::string movable_csv(std::vector<Summary> rows) {
  for (Summary& row : rows) {
    row.file = fs::path(row.file).filename().string();
    if (row.training) row.training->checkpoint = fs::path(row.training->checkpoint).filename();
  }
  return to_csv(rows);
}

}  // namespace

void check_sweep_summary(const fs::path& folder, bool replace) {
  const fs::path file = summary_in(folder);
  if (!exists(file)) return;
  std::string start(kSummaryStart.size(), '\0');
  std::ifstream(file).read(start.data(), std::ssize(start));
  check_output(file, replace || start == kSummaryStart);
}

SweepSummary write_sweep_summary(Sweep& sweep, const fs::path& folder) {
  if (!exists(folder)) return {};
  const HoldInterrupts hold;
  SweepSummary summary;
  for (const Point& point : sweep.points()) {
    if (sweep.owns(point) && sweep.has_ended(point))
      summary.runs.push_back(summarize(sweep.file(point)));
  }
  const std::string ours = movable_csv(summary.runs);

  const fs::path file = summary_in(folder);
  const OutputLock lock(file, OutputLock::IfTaken::wait);
  std::set<std::string> present;
  for (const fs::path& other : fs::directory_iterator(folder)) present.insert(other.filename());
  std::vector<std::string> order;
  std::set<std::string> kept;
  for (const Point& point : sweep.points()) {
    const std::string& name = order.emplace_back(sweep.file(point).filename());
    if (present.contains(name) && !sweep.owns(point)) kept.insert(name);
  }
  const std::string before = exists(file) ? read_own_file(file, INT64_MAX) : "";
  SummaryTable table;
  table.add(before, kept);
  table.add(ours, present);
  const bool last = sweep.claim().leave();
  if (last) {
    // Rows that a killed job never wrote. Under --force, other shards' are yet to be replaced.
    std::vector<Summary> unlisted;
    for (std::size_t i = 0; i < order.size(); ++i) {
      const Point& point = sweep.points()[i];
      if (present.contains(order[i]) && !table.has(order[i]) &&
          (sweep.owns(point) || !sweep.replaces()) && sweep.has_ended(point))
        unlisted.push_back(summarize(folder / order[i]));
    }
    table.add(movable_csv(std::move(unlisted)), present);
  }
  if (const std::string text = table.csv(order); table.size() > 0 && text != before)
    write_text(file, text, true);
  summary.finished = table.size() - table.diverged();
  if (last && table.size() == std::ssize(order)) sweep.claim().forget_terms();
  return summary;
}

}  // namespace switchyard
