// The output of osu_alltoall. A row is the bytes for each peer, and the mean time in microseconds.
// It does not count the ranks; only the command that started it does.

#include <algorithm>
#include <cmath>

#include "core/blocks.h"
#include "core/error.h"
#include "core/text.h"
#include "formats/text_table.h"
#include "timings/timing_reader.h"

namespace switchyard {
namespace {

struct OsuLaunch {
  std::int32_t ranks = 0, per_host = 0;
};

/// What a command line of mpirun, mpiexec or srun says before the program's name.
OsuLaunch launch_of(std::string_view command) {
  std::string spaced(command);
  std::ranges::replace_if(spaced, [](char c) { return c == '=' || c == ':'; }, ' ');
  const Cells words(spaced, ' ');
  const auto value = [&](std::initializer_list<std::string_view> flags) {
    for (std::size_t i = 0; i < words.text.size(); ++i) {
      for (const std::string_view flag : flags) {
        if (!words.text[i].starts_with(flag)) continue;
        const Cells attached(words.text[i].substr(flag.size()), ' ');
        const double n =
            (attached.text.empty() ? words.number(i + 1) : attached.number(0)).value_or(0);
        if (n >= 1 && n <= kMaxDevices) return static_cast<std::int32_t>(n);
      }
    }
    return 0;
  };
  OsuLaunch launch{value({"-n", "-np", "--np", "--ntasks"}),
                   value({"--ntasks-per-node", "-ppn", "--ppn", "-npernode", "--npernode"})};
  // -N counts nodes for srun, and the ranks on each for mpirun.
  if (command.find("srun") == std::string_view::npos) {
    if (launch.per_host == 0) launch.per_host = value({"-N"});
    if (const std::size_t at = command.find("ppr:");
        at != std::string_view::npos && command.find(":node", at) == command.find(':', at + 4))
      launch.per_host = value({"ppr"});
  } else if (const std::int64_t nodes = value({"-N", "--nodes"}); nodes > 0) {
    if (launch.ranks == 0 && nodes * launch.per_host <= kMaxDevices)
      launch.ranks = static_cast<std::int32_t>(nodes * launch.per_host);
    if (launch.per_host == 0)
      launch.per_host = static_cast<std::int32_t>(divide_up(launch.ranks, nodes));
  }
  return launch;
}

class OsuLog final : public TimingReader {
 public:
  OsuLog(const std::filesystem::path& file, std::int32_t ranks, FileNotes& notes)
      : TimingReader(file, notes), given_ranks_(ranks) {}

  void read(std::string_view line, const std::string& where) override {
    if (const std::size_t mark = line.find("# OSU "); mark != std::string_view::npos)
      return read_title(line, mark, where);
    if (const std::size_t name = line.find("osu_"); name != std::string_view::npos) {
      if (const OsuLaunch launch = launch_of(line.substr(0, name)); launch.ranks > 0)
        next_ = launch;
    } else if (line.find("# Size") != std::string_view::npos) {
      last_size_ = 0;
      if (title_at_.empty() && line.find("Latency") != std::string_view::npos)
        why_none = where + ": has no title above it; keep OSU's line that names the benchmark";
    } else if (wanted_) {
      read_row(Cells(line, ' '), where);
    }
  }

 private:
  void read_title(std::string_view line, std::size_t mark, const std::string& where) {
    const auto says = [&](std::string_view text) { return line.find(text) != line.npos; };
    title_at_ = where;
    launch_ = std::exchange(next_, {});
    last_size_ = 0;
    // Alltoallv and Alltoallw are run with equal sizes too.
    wanted_ = says("All-to-All") && !says("Non-blocking");
    if (!wanted_) {
      why_none = fmt::format("{}: is \"{}\"; give the output of osu_alltoall", where,
                             line.substr(mark + 2, 80));
    } else if (says("OSU MPI All")) {
      notes_.add(where, "this run sent host memory, not a GPU's; for that, use -d cuda or -d rocm");
    }
    // A launcher may put words in front of each line.
    prefix_words_ = Cells(line.substr(0, mark + 1), ' ').text.size() - 1;
  }

  void read_row(Cells words, const std::string& where) {
    if (words.text.size() < prefix_words_ + 2) return;
    words.text.erase(words.text.begin(), words.text.begin() + std::ptrdiff_t(prefix_words_));
    words.text[0].remove_prefix(words.text[0].rfind(':') + 1);
    const bool failed = std::ranges::count(words.text, "Fail") > 0;
    std::erase_if(words.text, [](auto word) { return word == "Pass" || word == "Fail"; });
    for (std::size_t i = 0; i < words.text.size(); ++i) {
      if (!words.number(i)) return;
    }
    const double size = words.number(0).value_or(0);
    const double microseconds = words.number(1).value_or(0);
    if (size == 0) return;
    // The sizes double.
    const double doublings = last_size_ > 0 ? std::log2(size / last_size_) : 1;
    if (size < 1 || size > 1e15 || microseconds <= 0 || doublings < 1 ||
        doublings != std::floor(doublings))
      return notes_.add(where, "this row was left out, since it does not continue its table");
    if (failed) {
      notes_.add(where, kFailedCheck);
    }
    last_size_ = size;
    const std::int32_t ranks = ranks_of_run();
    HostLayout hosts{.ranks = launch_.per_host};
    if (hosts.ranks == 0) hosts.doubt = "OSU's output does not say where its ranks were";
    points.push_back({series_, ranks, hosts, size * ranks, microseconds / 1e6, where});
    check_rows(points.size());
  }

  [[nodiscard]] std::int32_t ranks_of_run() const {
    if (given_ranks_ == 0 && launch_.ranks == 0)
      refuse("{}: OSU's output does not count its ranks; add --ranks N, or --ranks {}=N", title_at_,
             series_);
    if (given_ranks_ > 0 && launch_.ranks > 0 && given_ranks_ != launch_.ranks)
      refuse("{}: the command above it starts {}, but --ranks says {}", title_at_,
             counted(launch_.ranks, "rank"), given_ranks_);
    return std::max(given_ranks_, launch_.ranks);
  }

  std::int32_t given_ranks_;
  OsuLaunch launch_, next_;
  std::string title_at_;
  bool wanted_ = false;
  std::size_t prefix_words_ = 0;
  double last_size_ = 0;
};

}  // namespace

std::unique_ptr<TimingReader> osu_reader(const std::filesystem::path& file, std::int32_t ranks,
                                         FileNotes& notes) {
  return std::make_unique<OsuLog>(file, ranks, notes);
}

}  // namespace switchyard
