// CSV with the columns ranks, bytes_per_rank and time_us.

#include <algorithm>
#include <cmath>
#include <map>

#include "core/blocks.h"
#include "core/error.h"
#include "core/text.h"
#include "formats/text_table.h"
#include "timings/timing_reader.h"

namespace switchyard {
namespace {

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

HostLayout hosts_of(const Columns& columns, const Cells& row, const Measurement& point) {
  HostLayout layout{.ranks = columns.count(row, "gpus_per_node", point.where)};
  for (const std::string name : {"nodes", "hosts"}) {
    const std::int32_t hosts = columns.count(row, name, point.where);
    if (hosts == 0) continue;
    if (layout.ranks == 0) {
      layout.ranks = static_cast<std::int32_t>(divide_up(point.ranks, hosts));
      layout.of_processes = name == "hosts";
    }
    if (divide_up(point.ranks, layout.ranks) != hosts) {
      layout.doubt = fmt::format("{} at {} a node do not take {} {}", counted(point.ranks, "rank"),
                                 layout.ranks, hosts, name);
    }
    break;
  }
  return layout;
}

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
  point.hosts = hosts_of(columns, row, point);
  points.push_back(std::move(point));
}

class TimingTable final : public TimingReader {
 public:
  using TimingReader::TimingReader;

  void read(std::string_view line, const std::string& where) override {
    // A header may come again, where files were joined.
    if (read_header(line, where) || !columns_ || trimmed(line).starts_with('#')) return;
    const Cells row(line, columns_->separator());
    if (row.text.size() == 1 && !row.number(0) && folded(row.text[0]) != "total")
      return notes_.add(where, "this line is no row of the table, and was passed over");
    if (row.text.size() > columns_->size())
      refuse("{}: has more cells than the header; write numbers without commas", where);
    if (row.text.empty()) return;
    read_row(*columns_, row, {.series = series_, .where = where}, points);
    check_rows(points.size());
  }

 private:
  bool read_header(std::string_view line, const std::string& where) {
    if (line.size() > 1 << 16) return false;
    const Columns named{Cells(line)};
    if (!named.has("bytes_per_rank") && !named.has("time_us")) return false;
    for (const char* name : {"ranks", "bytes_per_rank", "time_us"}) {
      if (named.has(name)) continue;
      why_none = fmt::format(
          "{}: the header lacks \"{}\"; it needs ranks, bytes_per_rank and time_us", where, name);
      // Before any table, it may be a stray line of a log.
      if (columns_) refuse("{}", why_none);
      return true;
    }
    columns_ = named;
    return true;
  }

  std::optional<Columns> columns_;
};

}  // namespace

std::unique_ptr<TimingReader> table_reader(const std::filesystem::path& file, FileNotes& notes) {
  return std::make_unique<TimingTable>(file, notes);
}

}  // namespace switchyard
