#include "timings/measurements.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/blocks.h"
#include "core/error.h"
#include "core/text.h"
#include "formats/text_table.h"

namespace switchyard {
namespace {

constexpr std::size_t kMaxMeasurements = 20'000;

/// The rows of a table, by the names in its header.
class Columns {
 public:
  explicit Columns(const Cells& header) : separator_(header.separator), size_(header.text.size()) {
    for (std::size_t i = 0; i < header.text.size(); ++i) {
      const std::string_view name = header.text[i];
      at_.emplace(folded(name.substr(name.starts_with('#') ? 1 : 0)), i);
    }
  }

  [[nodiscard]] bool has(std::string_view name) const { return at_.contains(folded(name)); }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] char separator() const { return separator_; }

  [[nodiscard]] std::string text(const Cells& row, std::string_view name) const {
    const auto found = at_.find(folded(name));
    const bool there = found != at_.end() && found->second < row.text.size();
    return std::string(there ? row.text[found->second] : "");
  }

  [[nodiscard]] double number(const Cells& row, std::string_view name, const std::string& where,
                              double least, double most, bool whole) const {
    const double value = row.number(at_.at(folded(name))).value_or(-1);
    if (value < least || value > most || (whole && value != std::floor(value))) {
      refuse("{}: {} is \"{}\"; it must be a plain {}number from {} to {}", where, name,
             text(row, name), whole ? "whole " : "", least, most);
    }
    return value;
  }

  /// 0 if the table has no such column, or the row leaves it empty.
  [[nodiscard]] std::int32_t count(const Cells& row, std::string_view name,
                                   const std::string& where) const {
    if (text(row, name).empty()) return 0;
    return static_cast<std::int32_t>(number(row, name, where, 1, kMaxDevices, true));
  }

 private:
  char separator_;
  std::size_t size_;
  std::map<std::string, std::size_t> at_;
};

void read_row(const Columns& columns, const Cells& row, Measurement point,
              std::vector<Measurement>& points) {
  const std::string& where = point.where;
  if (const std::string pattern = columns.text(row, "pattern");
      !pattern.empty() && folded(pattern) != "even") {
    refuse(
        "{}: pattern is \"{}\", but only even exchanges can be fitted; measure those with "
        "`switchyard alltoall`, without --matrix or --pairs",
        where, pattern);
  }
  if (folded(columns.text(row, "series")) == "total") return;  // a spreadsheet's last row
  point.bytes = columns.number(row, "bytes_per_rank", where, 0, 1e15, false);
  if (point.bytes == 0) return;
  point.ranks =
      static_cast<std::int32_t>(columns.number(row, "ranks", where, 1, kMaxDevices, true));
  point.seconds = columns.number(row, "time_us", where, 1e-3, 1e12, false) / 1e6;
  if (std::string series = columns.text(row, "series"); !series.empty()) point.series = series;
  point.per_host = columns.count(row, "gpus_per_node", where);
  for (const char* name : {"nodes", "hosts"}) {
    const std::int32_t hosts = columns.count(row, name, where);
    if (point.per_host == 0 && hosts > 0) {
      point.per_host = static_cast<std::int32_t>(divide_up(point.ranks, hosts));
    }
  }
  points.push_back(std::move(point));
}

}  // namespace

std::vector<Measurement> read_measurement_table(const std::filesystem::path& file) {
  std::vector<Measurement> points;
  std::optional<Columns> columns;
  for_each_line(file, [&](std::string_view line, std::int64_t number) {
    const std::string where = fmt::format("{}:{}", file.string(), number);
    // A header may come again, where files were joined.
    if (const Columns named{Cells(line)}; named.has("bytes_per_rank") || named.has("time_us")) {
      for (const char* name : {"ranks", "bytes_per_rank", "time_us"}) {
        if (named.has(name)) continue;
        refuse("{}: the header lacks \"{}\"; it needs ranks, bytes_per_rank and time_us", where,
               name);
      }
      columns = named;
    } else if (columns && !trimmed(line).starts_with('#')) {
      const Cells row(line, columns->separator());
      if (row.text.size() > columns->size()) {
        refuse("{}: has more cells than the header; write numbers without commas", where);
      }
      if (row.text.empty()) return;
      read_row(*columns, row, {.series = file.stem().string(), .where = where}, points);
    }
  });
  return points;
}

std::vector<Measurement> read_measurements(const std::filesystem::path& file) {
  std::vector<Measurement> points = read_measurement_table(file);
  if (points.empty()) points = read_nccl_log(file);
  if (points.empty()) {
    refuse(
        "{}: has no all-to-all times; give a log of nccl-tests' alltoall_perf, or CSV with the "
        "columns ranks, bytes_per_rank and time_us",
        file.string());
  }
  if (points.size() > kMaxMeasurements) {
    refuse("{}: has more than the limit of {}; give medians", file.string(),
           counted(kMaxMeasurements, "measurement"));
  }
  return points;
}

}  // namespace switchyard
