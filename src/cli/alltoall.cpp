#include <algorithm>
#include <cstdio>
#include <set>

#include "cli/ranks.h"
#include "core/error.h"
#include "render/phrases.h"
#include "render/progress.h"
#include "tools/exchange_benchmark.h"

namespace switchyard::cli {
namespace {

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

SizeRange sizes_of(const Options& options) {
  const double least = options.size("min-bytes", "1K").value;
  const double most =
      options.has("max-bytes") ? options.size("max-bytes", "").value : std::max(least, 0x1p24);
  if (least > most) {
    refuse("switchyard alltoall: --max-bytes is below --min-bytes, which is {}",
           format_bytes(least));
  }
  return {least, most, options.value("factor", "2").number(1.1, 1024)};
}

std::vector<ExchangeSample> measure(const Options& options, const Job& job, ExchangeTimer& timer) {
  if (options.has("matrix")) return {time_matrix(job, timer, options.text("matrix"))};
  ProgressBar bar(job.transport);
  const Progress progress = [&](std::int64_t done, std::int64_t total) { bar.update(done, total); };
  return options.has("pairs")
             ? time_pairs(job, timer, options.size("max-bytes", "4M").value, progress)
             : time_even_exchanges(job, timer, sizes_of(options), progress);
}

std::string sizes_table(const std::vector<ExchangeSample>& samples, double ranks) {
  std::vector<Row> rows = {
      {"size", "median", "least", "10%", "90%", "99%", "most", "algbw", "busbw"}};
  for (const ExchangeSample& sample : samples) {
    Row& row = rows.emplace_back(Row{bytes(sample.size)});
    for (const double share : {0.5, 0.0, 0.1, 0.9, 0.99, 1.0})
      row.push_back(seconds(sample.at(share)));
    row.insert(row.end(), {rate(sample.rate()), rate(sample.rate() * (ranks - 1) / ranks)});
  }
  return columns(rows, "r");
}

std::string pairs_table(const std::vector<ExchangeSample>& samples, const Job& job) {
  const auto host = [&](DeviceId rank) { return job.processes[index(rank)].host; };
  const std::vector<RatedPair> pairs = rate_pairs(job, samples);
  const auto slow = std::ranges::count_if(pairs, &RatedPair::is_slow);
  std::vector<Row> rows = {{"from", "host", "to", "host", "rate", "of the usual"}};
  for (const RatedPair& p : std::span(pairs).first(std::min(pairs.size(), kPairsShown))) {
    rows.push_back({std::to_string(index(p.flow.from)), host(p.flow.from),
                    std::to_string(index(p.flow.to)), host(p.flow.to), rate(p.rate),
                    percent(p.share), p.is_slow() ? "slow" : ""});
  }
  return fmt::format(
      "{}{} of {} are slow: under {:.0f}% of the usual rate on one host, or across hosts.\n",
      columns(rows, "rlrlrrl"), slow, counted(std::ssize(pairs), "pair"),
      100 * RatedPair::kSlowShare);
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
  const std::vector<ExchangeSample> samples = measure(options, job, timer);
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
    write_text(options.text("output"), to_csv(samples, pattern, ranks, hosts.size()),
               options.has("force"));
  }
}

}  // namespace

int alltoall(Arguments arguments) {
  return with_ranks(alltoall_usage(), arguments, alltoall_command);
}

}  // namespace switchyard::cli
