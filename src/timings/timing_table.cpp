// CSV with the columns ranks, bytes_per_rank and time_us.

#include "core/blocks.h"
#include "core/error.h"
#include "core/text.h"
#include "timings/columns.h"
#include "timings/timing_reader.h"

namespace switchyard {
namespace {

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
