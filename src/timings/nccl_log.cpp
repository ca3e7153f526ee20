// A row is `size count type [redop] [root]`, then time, algbw, busbw and a check: first out of
// place, which is what is read, and then in place.

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "formats/text_table.h"
#include "timings/measurements.h"

namespace switchyard {
namespace {

/// 0 if it names no type.
double activation_bytes(std::string_view type) {
  static const std::map<std::string_view, double> kBytes = {
      {"int8", 1},  {"uint8", 1},  {"f8e4m3", 1}, {"f8e5m2", 1}, {"half", 2},   {"bfloat16", 2},
      {"int32", 4}, {"uint32", 4}, {"float", 4},  {"int64", 8},  {"uint64", 8}, {"double", 8}};
  const auto found = kBytes.find(type);
  return found == kBytes.end() ? 0 : found->second;
}

class Log {
 public:
  explicit Log(const std::filesystem::path& file) : file_(file) {}

  /// A line's words are looked for anywhere in it, since launchers put their own in front.
  void read(std::string_view line, std::int64_t number) {
    if (line.find(" NCCL ") != std::string_view::npos) return;
    if (const std::size_t end = line.find("_perf"); end != std::string_view::npos) {
      // A header, or the command that was run.
      const std::size_t first = line.find_last_of(" \t/:#", end) + 1;
      const bool over = line.find("concluded") != std::string_view::npos;
      collective_ = announced_ = over ? "" : line.substr(first, end - first);
      return;
    }
    if (const std::size_t mark = line.find('#'); mark != std::string_view::npos) {
      return read_comment(Cells(line.substr(mark + 1), ' '));
    }
    Cells words(line, ' ');
    const auto type = static_cast<std::size_t>(std::ranges::find_if(words.text, activation_bytes) -
                                               words.text.begin());
    if (type < 2 || type == words.text.size()) return;
    words.text[type - 2].remove_prefix(words.text[type - 2].rfind(':') + 1);
    read_row(words, type, fmt::format("{}:{}", file_.string(), number));
  }

  std::vector<Measurement> points;

 private:
  void read_comment(const Cells& words) {
    const auto& text = words.text;
    if (!text.empty() && text[0] == "nThread") {
      collective_ = std::exchange(announced_, "");
      hosts_.clear();
    } else if (const auto on = std::ranges::find(text, "on");
               !text.empty() && text[0] == "Rank" && text.end() - on > 1) {
      if (text[1] == "0") hosts_.clear();
      ++hosts_[std::string(on[1])];
    }
  }

  void read_row(const Cells& words, std::size_t type, const std::string& where) {
    const auto size = words.number(type - 2);
    const auto count = words.number(type - 1);
    if (!size || !count || *size <= 0 || *count <= 0) return;
    std::size_t at = type + 1;
    const std::string_view redop =
        at < words.text.size() && !words.number(at) ? words.text[at++] : "";
    // An all-to-all has no reduction, and -1 for its root.
    if (!redop.empty() && redop != "none") return;
    if (!redop.empty() && words.number(at++).value_or(-1) != -1) return;
    if (collective_.empty() ? folded(file_.stem().string()).find("gather") != std::string::npos
                            : collective_ != "alltoall")
      return;

    const auto time = words.number(at);
    const auto algbw = words.number(at + 1);
    const auto busbw = words.number(at + 2);
    if (!time || !algbw || !busbw) {
      refuse("{}: this row has no time, algbw and busbw; if the log was cut off, remove the row",
             where);
    }
    // `count` is the elements for each peer.
    const double ranks = std::round(*size / *count / activation_bytes(words.text[type]));
    std::int32_t listed = 0;
    std::int32_t per_host = 0;
    for (const auto& [host, here] : hosts_) listed += here, per_host = std::max(per_host, here);
    if (ranks < 2 || ranks > kMaxDevices || *time <= 0) return;
    if (listed != static_cast<std::int32_t>(ranks)) per_host = 0;
    points.push_back({file_.stem().string(), static_cast<std::int32_t>(ranks), per_host, *size,
                      *time / 1e6, where});
    if (collective_.empty()) check_unnamed(points.back());
  }

  /// Older logs do not name their collective. The columns tell all others apart but all_gather.
  void check_unnamed(const Measurement& point) {
    const Measurement& first =
        unnamed_.try_emplace({point.ranks, point.per_host, point.bytes}, point).first->second;
    if (point.bytes < 1e7 || std::abs(std::log(point.seconds / first.seconds)) < 0.25) return;
    refuse(
        "{}: has another time than {} for the same size, and neither names its collective; put "
        "a line \"# alltoall_perf\" or \"# all_gather_perf\" above each",
        point.where, first.where);
  }

  const std::filesystem::path& file_;
  std::string collective_;
  std::string announced_;  ///< for the next table
  std::map<std::tuple<std::int32_t, std::int32_t, double>, Measurement> unnamed_;
  std::map<std::string, std::int32_t> hosts_;
};

}  // namespace

std::vector<Measurement> read_nccl_log(const std::filesystem::path& file) {
  Log log(file);
  for_each_line(file, [&](std::string_view line, std::int64_t number) { log.read(line, number); });
  return std::move(log.points);
}

}  // namespace switchyard
