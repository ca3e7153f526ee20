#include "run/sweep.h"

#include <cstdio>

#include "cli/ranks.h"
#include "cli/slurm_script.h"
#include "core/error.h"
#include "experiment/result_schema.h"
#include "render/progress.h"
#include "render/summary_text.h"
#include "render/table.h"
#include "run/memory.h"
#include "tools/sweep_summary.h"

namespace switchyard::cli {
namespace {

namespace fs = std::filesystem;

Usage sweep_usage() {
  return {
      "sweep",
      "EXPERIMENT.toml [-o DIR] [--set KEY=VALUE]... [--vary KEY=A,B,C]... [OPTIONS]",
      "Runs every combination of the values under [sweep] and --vary, alone or under mpirun or\n"
      "srun. It writes a result for each and summary.csv. Started again, it runs what is missing.",
      {{"output,o", "DIR", "the folder (default: the experiment's name, here)"},
       {"vary", "KEY=A,B,C",
        "sweep a setting; may be repeated. A folder stands for its checkpoints", true},
       {"shard", "I/N", "run every N-th point, from point I; I counts from 0 or from 1"},
       {"slurm", "FILE", "write a script for sbatch that runs it as a job array; run nothing"},
       {"jobs", "N", "of that array (default: one a point, up to 1,000)"},
       {"notice", "SECONDS",
        "before a job's time limit, at which it saves and stops (default: 30, and 10 for each GB "
        "of checkpoint)"},
       {"dry-run", "", "list the points, with their memory and file sizes; run nothing"},
       {"verbose,v", "", "print all the tables of `show`, in place of one screen"},
       {"force", "", "replace files that come from other settings or inputs"}},
      "  switchyard sweep first-run --vary capacity.factor=1,1.25,2,dropless\n"
      "  mpirun -n 2 switchyard sweep first-run --vary routing.top_k=1,2 -o "
      "top-k\n"
      "  switchyard sweep trained-router --vary routing.checkpoint=trained -o costs"};
}

/// Shard N of N is shard 0, so a job array may run from 0 to N − 1 or from 1 to N.
Shard parse_shard(const std::string& text) {
  const std::size_t slash = text.find('/');
  if (slash == std::string::npos) refuse("--shard {} is not I/N; write it like --shard 0/4", text);
  const std::int64_t count =
      parse_value(text.substr(slash + 1), "N", "--shard").integer(1, 1 << 30);
  return {parse_value(text.substr(0, slash), "I", "--shard").integer(0, count) % count, count};
}

void dry_run(const Sweep& sweep, const UnresolvedConfig& unresolved, const Job& job) {
  std::vector<Row> rows = {{"file", "memory a rank", "size before compression"}};
  Runner runner(job);
  for (const Point& point : sweep.points()) {
    const Experiment experiment = point.resolve(unresolved);
    runner.check_ranks(experiment);
    const MemoryNeed need = memory_need(experiment, job);
    if (job.transport.is_root()) runner.check_inputs(experiment);
    rows.push_back({sweep.file(point).string(), format_bytes(need.largest_rank.on_host()),
                    format_bytes(result_schema(experiment, job.transport.ranks()).bytes()),
                    need.shortage.empty() ? "" : "too large for this machine"});
  }
  if (!job.transport.is_root()) return;
  fmt::print("{}; the first is\n\n{}\n{}", counted(std::ssize(sweep.points()), "point"),
             to_toml(sweep.points().front().resolve(unresolved).settings), columns(rows, "lrrl"));
}

void write_summary(Sweep& sweep, const fs::path& folder, bool verbose) {
  if (sweep.taken() > 0)
    fmt::print(stderr, "{} left to other jobs, which are writing them\n",
               counted(sweep.taken(), "point"));
  const SweepSummary summary = write_sweep_summary(sweep, folder);
  if (summary.runs.empty()) return;
  std::string end =
      fmt::format("\n{} of {} finished, in {}, with summary.csv\n", summary.finished,
                  counted(std::ssize(sweep.points()), "point"), printable(folder.string()));
  const auto files = std::ranges::count(fs::directory_iterator(folder), ".h5",
                                        [](const fs::path& file) { return file.extension(); });
  if (files > std::ssize(sweep.points()))
    end += "The folder holds other files too; `switchyard show --csv` of it lists every result.\n";
  if (!verbose) end += "`switchyard show` prints the rest, and `switchyard report` draws it.\n";
  fmt::print("{}{}",
             verbose ? compare_runs(summary.runs)
                     : brief_runs(summary.runs, kScreenLines - std::ranges::count(end, '\n')),
             end);
}

void warn_of_idle_axes(const Sweep& sweep, const UnresolvedConfig& unresolved) {
  const bool learns = std::ranges::any_of(sweep.points(), [&](const Point& point) {
    const auto mode = std::ranges::find(point.values, "mode", &Node::key);
    return (mode == point.values.end() ? value_of(unresolved.settings(), "mode") : mode->text()) ==
           "train";
  });
  for (const SweepAxis& axis : unresolved.sweep()) {
    if (learns || !(axis.key.starts_with("balance.") || axis.key.starts_with("train."))) continue;
    fmt::print(stderr,
               "warning: {} is varied, but nothing learns in this mode, so it changes no routing; "
               "use mode = \"train\"\n",
               axis.key);
  }
}

void sweep_command(const Options& options, const Job& job, UnresolvedConfig unresolved) {
  for (const std::string& assignment : options.all("vary")) unresolved.vary(assignment);
  const Shard shard = parse_shard(options.text("shard", "0/1"));
  const fs::path folder =
      options.text("output", fs::path(options.operands(1, 1).front()).stem().string());
  Sweep sweep(job, unresolved, folder);
  if (job.transport.is_root()) warn_of_idle_axes(sweep, unresolved);
  options.exclude("slurm", "shard");
  options.exclude("slurm", "dry-run");
  options.only_with({"jobs", "notice"}, options.has("slurm"), "--slurm");
  if (options.has("dry-run")) return dry_run(sweep, unresolved, job);
  if (options.has("slurm")) {
    double largest = 0;
    for (const Point& point : sweep.points()) {
      const Experiment experiment = point.resolve(unresolved);
      if (experiment.settings.mode == Mode::train)
        largest = std::max(largest, checkpoint_bytes(experiment));
    }
    if (job.transport.is_root())
      write_slurm_script(options, folder, std::ssize(sweep.points()), largest);
    return;
  }

  const bool root = job.transport.is_root();
  if (root) check_sweep_summary(folder, options.has("force"));
  const std::int64_t left = sweep.prepare(shard, options.has("force"));
  if (root)
    fmt::print(stderr, "{} of {} to run\n", left, counted(std::ssize(sweep.points()), "point"));
  std::vector<std::string> diverged;
  try {
    ProgressBar bar(job.transport);
    together(job.transport, [&] {
      diverged = sweep.run([&](const Point& point, std::int64_t number) -> Progress {
        bar.begin(fmt::format("{}/{} {}", number + 1, left, point.name));
        return [&](std::int64_t done, std::int64_t total) { bar.update(done, total); };
      });
    });
  } catch (const SharedError& error) {
    if (error.cause() != Cause::interrupt) throw;
    if (root) write_summary(sweep, folder, options.has("verbose"));
    throw SharedError(error.cause(),
                      fmt::format("{}; the same command continues the sweep", error.what()));
  }
  if (root) write_summary(sweep, folder, options.has("verbose"));
  if (diverged.empty()) return;
  throw SharedError(Cause::divergence,
                    fmt::format("{} did not finish. {}", counted(std::ssize(diverged), "point"),
                                joined(diverged, "; ")));
}

}  // namespace

int sweep(Arguments arguments) { return on_all_ranks(sweep_usage(), arguments, sweep_command); }

}  // namespace switchyard::cli
