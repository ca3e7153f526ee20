#include <algorithm>
#include <cmath>
#include <cstdio>
#include <set>

#include "cli/ranks.h"
#include "core/error.h"
#include "core/numbers.h"
#include "formats/matrix_file.h"
#include "render/phrases.h"
#include "render/progress.h"
#include "tools/exchange_timer.h"

namespace switchyard::cli {
namespace {

/// A pair is slow below this share of the usual rate of its kind.
constexpr double kSlowShare = 0.7;
constexpr std::size_t kPairsShown = 12;

Usage alltoall_usage() {
  return {
      "alltoall",
      "[--matrix FILE | --pairs] [-o MEASUREMENTS.csv] [OPTIONS]",
      "Measures all-to-alls between the ranks, under mpirun or srun: even ones over a range of "
      "sizes,\n"
      "one given matrix, or each pair alone. A time is the slowest rank's. `switchyard calibrate`\n"
      "reads the CSV file of even ones.",
      {{"output,o", "FILE", "also write the measurements as CSV"},
       {"backend", "NAME",
        "cpu: between hosts, through MPI (default); cuda: between GPUs, through NCCL"},
       {"matrix", "FILE", "a square text table of bytes, a row for each source"},
       {"pairs", "", "send --max-bytes from each rank to each other, one pair at a time"},
       {"min-bytes", "SIZE", "a rank's whole buffer, at first (default 1K)"},
       {"max-bytes", "SIZE", "and at last (default 16M; for pairs 4M)"},
       {"factor", "N", "from one size to the next (default 2)"},
       {"warmup", "N", "exchanges before those that are timed (default 3)"},
       {"iterations", "N", "timed exchanges (default 20; for pairs 5)"},
       {"force", "", "replace the output if it exists"}},
      "  mpirun -n 8 switchyard alltoall --max-bytes 256M -o measured.csv\n"
      "  mpirun -n 8 switchyard alltoall --backend cuda --pairs"};
}

struct Sample {
  double size = 0;  ///< the most that a rank sends or receives, its own part included
  std::vector<double> seconds;
  std::optional<Flow> pair = {};

  [[nodiscard]] double at(double share) const { return quantile(seconds, share); }
  [[nodiscard]] double rate() const { return size / at(0.5); }
};

std::vector<Sample> time_sizes(const Options& options, const Job& job, ExchangeTimer& timer) {
  const std::int32_t ranks = job.transport.ranks();
  const DeviceId self{index(job.transport.rank())};
  const auto even = [&](double size) {
    const std::int64_t each = std::llround(std::clamp(std::floor(size / ranks), 1.0, 1e18));
    std::vector<Flow> flows;
    for (std::int32_t r = 0; r < ranks; ++r) {
      flows.insert(flows.end(), {{self, DeviceId{r}, each}, {DeviceId{r}, self, each}});
    }
    return flows;
  };
  const double least = options.size("min-bytes", "1K").value;
  const double most =
      options.has("max-bytes") ? options.size("max-bytes", "").value : std::max(least, 0x1p24);
  if (least > most) {
    refuse("switchyard alltoall: --max-bytes is below --min-bytes, which is {}",
           format_bytes(least));
  }
  const double factor = options.value("factor", "2").number(1.1, 1024);
  timer.check(even(most));
  ProgressBar bar(job.transport);
  std::vector<Sample> samples;
  const auto sizes =
      1 + static_cast<std::int64_t>(std::log(most / least) / std::log(factor) + 1e-9);
  for (std::int64_t i = 0; i < sizes; ++i) {
    const std::vector<Flow> flows = even(least * std::pow(factor, i));
    samples.push_back({static_cast<double>(flows[0].amount * ranks), timer.seconds(flows)});
    bar.update(i + 1, sizes);
  }
  return samples;
}

Sample time_matrix(const std::string& file, const Job& job, ExchangeTimer& timer) {
  const ByteMatrix matrix = read_matrix(file);
  if (matrix.devices != job.transport.ranks()) {
    refuse("{}: has {}, but there are {}; start a rank for each row", file,
           counted(matrix.devices, "row"), counted(job.transport.ranks(), "rank"));
  }
  timer.check(matrix.flows);
  return {largest_buffer(matrix.flows, matrix.devices), timer.seconds(matrix.flows)};
}

std::vector<Sample> time_pairs(const Options& options, const Job& job, ExchangeTimer& timer) {
  const std::int64_t ranks = job.transport.ranks();
  const double size = std::clamp(std::floor(options.size("max-bytes", "4M").value), 1.0, 1e18);
  timer.check(std::array{Flow{DeviceId{0}, DeviceId{1}, std::llround(size)}});
  ProgressBar bar(job.transport);
  std::vector<Sample> samples;
  for (std::int64_t at = 0; at < ranks * ranks; ++at) {
    const Flow flow{DeviceId(at / ranks), DeviceId(at % ranks), std::llround(size)};
    if (flow.from != flow.to) samples.push_back({size, timer.seconds({&flow, 1}), flow});
    bar.update(at + 1, ranks * ranks);
  }
  return samples;
}

std::string sizes_table(const std::vector<Sample>& samples, double ranks) {
  std::vector<Row> rows = {
      {"size", "median", "least", "10%", "90%", "99%", "most", "algbw", "busbw"}};
  for (const Sample& sample : samples) {
    Row& row = rows.emplace_back(Row{bytes(sample.size)});
    for (const double share : {0.5, 0.0, 0.1, 0.9, 0.99, 1.0})
      row.push_back(seconds(sample.at(share)));
    row.insert(row.end(), {rate(sample.rate()), rate(sample.rate() * (ranks - 1) / ranks)});
  }
  return columns(rows, "r");
}

/// Pairs on one host are compared with each other, and so are pairs across hosts.
std::string pairs_table(const std::vector<Sample>& samples, const Job& job) {
  struct Pair {
    double share, rate;
    Flow flow;
  };
  const auto host = [&](DeviceId rank) { return job.processes[index(rank)].host; };
  std::vector<Pair> pairs;
  for (const bool local : {false, true}) {
    std::vector<double> rates;
    for (const Sample& sample : samples) {
      const Flow flow = sample.pair.value_or(Flow{});
      if ((host(flow.from) == host(flow.to)) != local) continue;
      pairs.push_back({0, rates.emplace_back(sample.rate()), flow});
    }
    // One slow host is in half the pairs of four, so the usual rate is taken from the upper half.
    const double usual = quantile(rates, 0.75);
    for (Pair& pair : std::span(pairs).last(rates.size())) pair.share = pair.rate / usual;
  }
  std::ranges::sort(pairs, {}, &Pair::share);
  const auto slow =
      std::ranges::count_if(pairs, [](const Pair& p) { return p.share < kSlowShare; });
  std::vector<Row> rows = {{"from", "host", "to", "host", "rate", "of the usual"}};
  for (const Pair& p : std::span(pairs).first(std::min(pairs.size(), kPairsShown))) {
    rows.push_back({std::to_string(index(p.flow.from)), host(p.flow.from),
                    std::to_string(index(p.flow.to)), host(p.flow.to), rate(p.rate),
                    percent(p.share), p.share < kSlowShare ? "slow" : ""});
  }
  return fmt::format(
      "{}{} of {} are slow: under {:.0f}% of the usual rate on one host, or across hosts.\n",
      columns(rows, "rlrlrrl"), slow, counted(std::ssize(pairs), "pair"), 100 * kSlowShare);
}

std::string as_csv(const std::vector<Sample>& samples, const char* pattern, double ranks,
                   std::size_t hosts) {
  std::string text =
      "pattern,ranks,hosts,source,destination,bytes_per_rank,time_us,min_us,p10_us,"
      "p90_us,p99_us,max_us,iterations,algbw_gb_per_s,busbw_gb_per_s\n";
  for (const Sample& sample : samples) {
    text += fmt::format(
        "{},{},{},{},{:.0f}", pattern, ranks, hosts,
        sample.pair ? fmt::format("{},{}", index(sample.pair->from), index(sample.pair->to)) : ",",
        sample.size);
    for (const double share : {0.5, 0.0, 0.1, 0.9, 0.99, 1.0}) {
      text += fmt::format(",{:.3f}", 1e6 * sample.at(share));
    }
    text += fmt::format(",{},{:.6g},{:.6g}\n", sample.seconds.size(), sample.rate() / 1e9,
                        sample.rate() / 1e9 * (sample.pair ? 1 : (ranks - 1) / ranks));
  }
  return text;
}

void alltoall_command(const Options& options, const Job& job) {
  std::ignore = options.operands(0, 0);
  for (const char* other : {"pairs", "min-bytes", "max-bytes", "factor"})
    options.exclude("matrix", other);
  for (const char* other : {"min-bytes", "factor"}) options.exclude("pairs", other);
  const std::int32_t ranks = job.transport.ranks();
  const bool root = job.transport.is_root();
  const bool pairs = options.has("pairs");
  if (pairs && (ranks < 2 || ranks > 1024)) {
    refuse("switchyard alltoall: --pairs takes 2 to 1,024 ranks; start them with mpirun or srun");
  }
  if (root && options.has("output")) check_output(options.text("output"), options.has("force"));
  const auto count = [&](const char* name, const char* fallback, std::int64_t least) {
    return static_cast<std::int32_t>(options.value(name, fallback).integer(least, 100'000));
  };
  const std::vector<std::string> backends = {"cpu", "cuda"};
  const bool on_gpus =
      find_name(options.text("backend", "cpu"), backends, "--backend", "back end") == 1;
  ExchangeTimer timer(job, on_gpus, count("warmup", "3", 0),
                      count("iterations", pairs ? "5" : "20", 1));
  const std::vector<Sample> samples =
      pairs                   ? time_pairs(options, job, timer)
      : options.has("matrix") ? std::vector{time_matrix(options.text("matrix"), job, timer)}
                              : time_sizes(options, job, timer);
  if (!root) return;

  std::set<std::string> hosts;
  for (const Process& process : job.processes) hosts.insert(process.host);
  std::vector<std::string> notes;
  if (ranks == 1) notes.emplace_back("one rank sends nothing; start more with mpirun or srun");
  if (job.oversubscribed())
    notes.emplace_back("there were more ranks than cores, so times include waiting for one");
  fmt::print("Measured {} {} on {}, with {}\n{}{}",
             pairs ? "pairs, slowest first, of" : "all-to-alls of", counted(ranks, "rank"),
             counted(std::ssize(hosts), "host"),
             on_gpus ? job.gpu().facts().name + ", " + timer.library() : timer.library(),
             pairs ? pairs_table(samples, job) : sizes_table(samples, ranks), note_lines(notes));
  if (options.has("output")) {
    const char* pattern = pairs ? "pair" : options.has("matrix") ? "matrix" : "even";
    write_text(options.text("output"), as_csv(samples, pattern, ranks, hosts.size()),
               options.has("force"));
  }
}

}  // namespace

int alltoall(Arguments arguments) {
  return with_ranks(alltoall_usage(), arguments, alltoall_command);
}

}  // namespace switchyard::cli
