// A row is `size count type [redop] [root]`, then time, algbw, busbw and a check: first out of
// place, which is what is read, and then in place. A row says everything twice, so one that was
// damaged can be told.

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "timings/rank_list.h"
#include "timings/timing_reader.h"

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

/// Of the programs whose rows look alike, the one that a command or a label names; none if several.
std::string program_named(std::string_view line) {
  std::string named;
  for (const std::string name : {"alltoall", "all_gather", "alltoallv", "hypercube"}) {
    const std::size_t at = line.find(name + "_perf");
    if (at == std::string_view::npos) continue;
    if (!named.empty()) return {};
    named = name;
  }
  return named;
}

/// Rates are printed with two decimals, or fewer digits if they are large.
bool same_rate(double printed, double expected, double share) {
  return std::abs(printed - expected) <= 0.011 + share * expected;
}

struct NcclRow {
  std::string where;
  double size = 0;
  double ranks = 0;  ///< by `count`, which is the elements for each peer
  double microseconds = 0, algbw = 0, busbw = 0;
  bool wrong = false;

  /// Takes the figures from word `at` on, if they are there.
  bool complete(const Cells& words, std::size_t at) {
    if (!words.number(at + 1) || !words.number(at + 2) || words.number(at).value_or(0) <= 0)
      return false;
    microseconds = words.number(at).value_or(0);
    algbw = words.number(at + 1).value_or(0);
    busbw = words.number(at + 2).value_or(0);
    // Older versions print the largest difference here, which rounding can leave above 0.
    wrong = words.number(at + 3).value_or(0) >= 1;
    // Options can add other columns where the figures in place usually are.
    const double in_place = words.number(at + 4).value_or(0);
    if (in_place > 0 && same_rate(words.number(at + 5).value_or(-1), size / in_place / 1e3, 0.02))
      wrong = wrong || words.number(at + 7).value_or(0) >= 1;
    return true;
  }
  [[nodiscard]] bool adds_up() const {
    return microseconds > 0 && same_rate(algbw, size / microseconds / 1e3, 0.02);
  }
};

/// One start of a program.
struct NcclRun {
  std::string collective;  ///< empty if the log does not name it
  std::string named_at;
  RankList ranks = {};
  std::optional<bool> has_root = {};
  bool cpu_times = false;
  std::string failed_at = {};
  std::vector<NcclRow> rows = {};
};

/// The number of ranks that most rows give.
double usual_ranks(std::span<const NcclRow> rows) {
  std::map<double, int> votes;
  for (const NcclRow& row : rows) ++votes[row.ranks];
  return std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
}

class NcclLog final : public TimingReader {
 public:
  using TimingReader::TimingReader;

  /// A line's words are looked for anywhere in it, since launchers put their own in front.
  void read(std::string_view line, const std::string& where) override {
    const std::size_t mark = std::min(line.find('#'), line.size());
    if (mark < line.size()) read_comment(Cells(line.substr(mark + 1), ' '), where);
    if (read_row(Cells(line.substr(0, mark), ' '), where)) return;
    if (std::string name = program_named(line);
        !name.empty() && !started_ && line.find("concluded") == std::string_view::npos)
      next_ = {std::move(name), where};
  }

  void finish() override {
    std::vector<NcclRow> rows = std::exchange(run_.rows, {});
    if (rows.empty() || !is_wanted()) return;
    const auto wrong = std::ranges::find(rows, true, &NcclRow::wrong);
    if (wrong != rows.end() || !run_.failed_at.empty()) {
      notes_.add(wrong != rows.end() ? wrong->where : run_.failed_at, kFailedCheck);
    }
    drop_damaged(rows);
    const double listed = run_.ranks.group_size();
    if (2 * std::ranges::count(rows, listed, &NcclRow::ranks) >= std::ssize(rows))
      return add_points(rows, listed);
    // Without headers, a new table shows only in that its sizes start again.
    for (auto first = rows.begin(), end = first; first != rows.end(); first = end) {
      for (++end; end != rows.end() && end->size > end[-1].size;) ++end;
      add_points({first, end}, usual_ranks({first, end}));
    }
  }

 private:
  void start_run() {
    finish();
    run_ = std::exchange(next_, {});
    started_ = ended_ = false;
  }

  void read_comment(const Cells& words, const std::string& where) {
    const auto& text = words.text;
    const auto has = [&](std::string_view word) { return std::ranges::count(text, word) > 0; };
    if (text.empty()) return;
    if (text.size() > 3 && text[0] == "Collective" && text[2] == "starting:") {
      next_ = {std::string(text[3].substr(0, text[3].find("_perf"))), where};
      next_.collective.erase(0, next_.collective.rfind('/') + 1);
      started_ = true;
    } else if (text[0] == "nThread") {
      start_run();
    } else if (const auto rank = RankList::rank_in(words)) {
      if (rank == 0 && (started_ || ended_ || !run_.rows.empty())) start_run();
      run_.ranks.add(words);
    } else if (text[0] == "size" && has("algbw")) {
      if (started_ || ended_) start_run();
      run_.has_root = has("root");
      run_.cpu_times = has("cputime");
    } else if (text[0] == "Out" && has("bounds")) {
      if (has("FAILED")) run_.failed_at = where;
      ended_ = true;
    }
  }

  bool read_row(Cells words, const std::string& where) {
    const auto type = static_cast<std::size_t>(std::ranges::find_if(words.text, activation_bytes) -
                                               words.text.begin());
    if (type < 2 || type == words.text.size()) return complete_last_row(words);
    words.text[type - 2].remove_prefix(words.text[type - 2].rfind(':') + 1);
    const double size = words.number(type - 2).value_or(0);
    const double count = words.number(type - 1).value_or(0);
    if (size <= 0 || size > 1e15 || count <= 0) return false;

    // An all-to-all has no reduction, which is blank in older logs, and -1 for its root.
    std::size_t at = type + 1;
    const std::string_view redop = at < words.text.size() ? words.text[at] : "";
    for (const char* reduction : {"sum", "prod", "max", "min", "avg", "mulsum"}) {
      if (redop == reduction) return true;
    }
    if (redop == "none") ++at;
    if (redop == "none" || run_.has_root.value_or(words.number(at) == -1.0)) {
      const double root = words.number(at++).value_or(-1);
      if (root >= 0 && root == std::floor(root)) return true;
    }

    // A name that comes among a table's rows, or after its header, is of something else.
    const bool again = !run_.rows.empty() && size <= run_.rows.back().size;
    const bool headed = run_.has_root.has_value() || !run_.ranks.empty();
    if (started_ || (ended_ && (again || run_.rows.empty())) ||
        (!next_.collective.empty() && (again || (run_.rows.empty() && !headed))))
      start_run();
    next_ = {};
    NcclRow row{where, size, std::round(size / count / activation_bytes(words.text[type]))};
    row.complete(words, at);
    run_.rows.push_back(std::move(row));
    check_rows(points.size() + run_.rows.size());
    return true;
  }

  /// A row's size is printed before it is timed, so NCCL's own messages can come in between.
  bool complete_last_row(const Cells& words) {
    if (run_.rows.empty() || run_.rows.back().microseconds > 0) return false;
    for (std::size_t at = 0; at < std::min<std::size_t>(words.text.size(), 8); ++at) {
      if (NcclRow row = run_.rows.back(); row.complete(words, at) && row.adds_up()) {
        run_.rows.back() = std::move(row);
        return true;
      }
    }
    return false;
  }

  bool is_wanted() {
    if (run_.collective.empty() && folded(series_).find("gather") != std::string::npos) {
      why_none = fmt::format("{}: has no all-to-all times, going by \"gather\" in its name", file_);
    } else if (!run_.collective.empty() && run_.collective != "alltoall") {
      why_none = fmt::format("{}: names {}_perf, and the log has no times of alltoall_perf",
                             run_.named_at, run_.collective.substr(0, 40));
    } else if (run_.cpu_times) {
      why_none = fmt::format("{}: has the CPU's times; run alltoall_perf without -C 1", file_);
      notes_.add(file_, "a table of the CPU's times was left out");
    } else {
      return true;
    }
    return false;
  }

  void drop_damaged(std::vector<NcclRow>& rows) {
    const auto timed = std::ranges::count_if(rows, [](auto& row) { return row.microseconds > 0; });
    const bool checkable = 2 * std::ranges::count_if(rows, &NcclRow::adds_up) >= timed;
    if (!checkable)
      notes_.add(rows[0].where, "algbw is not size over time in most rows; the times were used");
    std::erase_if(rows, [&](const NcclRow& row) {
      if (row.microseconds > 0 && (row.adds_up() || !checkable)) return false;
      const char* const fault =
          row.microseconds > 0 ? "its size, time and algbw disagree" : "it has no time and rates";
      notes_.add(row.where, fmt::format("this row was left out, since {}", fault));
      why_none = fmt::format("{}: this row cannot be used, since {}", row.where, fault);
      return true;
    });
  }

  void add_points(std::span<const NcclRow> rows, double ranks) {
    if (ranks < 2 || ranks > kMaxDevices) return;
    const HostLayout hosts = run_.ranks.layout(static_cast<std::int32_t>(ranks));
    for (const NcclRow& row : rows) {
      if (row.ranks != ranks) {
        const bool only_count = same_rate(row.busbw, row.algbw * (ranks - 1) / ranks, 0.002);
        notes_.add(row.where,
                   fmt::format("this row's count means {} ranks, but its table has {}; it was {}",
                               row.ranks, ranks, only_count ? "read as one of those" : "left out"));
        if (!only_count) continue;
      }
      points.push_back({series_, static_cast<std::int32_t>(ranks), hosts, row.size,
                        row.microseconds / 1e6, row.where});
      if (run_.collective.empty()) check_unnamed(points.back());
    }
  }

  /// Older logs do not name their collective. The columns tell all others apart but all_gather.
  void check_unnamed(const Measurement& point) {
    const Measurement& first =
        unnamed_.try_emplace({point.ranks, point.hosts.ranks, point.bytes}, point).first->second;
    if (point.bytes < 1e7 || std::abs(std::log(point.seconds / first.seconds)) < 0.25) return;
    refuse(
        "{}: has another time than {} for the same size, and neither names its collective; put "
        "a line \"# alltoall_perf\" or \"# all_gather_perf\" above each",
        point.where, first.where);
  }

  NcclRun run_, next_;
  bool started_ = false;  ///< the program itself has named `next_`
  bool ended_ = false;    ///< `run_` has had its footer
  std::map<std::tuple<std::int32_t, std::int32_t, double>, Measurement> unnamed_;
};

}  // namespace

std::unique_ptr<TimingReader> nccl_reader(const std::filesystem::path& file, FileNotes& notes) {
  return std::make_unique<NcclLog>(file, notes);
}

}  // namespace switchyard
