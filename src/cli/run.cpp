#include "run/run.h"

#include "cli/ranks.h"
#include "core/error.h"
#include "experiment/result_schema.h"
#include "render/progress.h"
#include "render/summary_text.h"
#include "run/memory.h"
#include "store/checkpoint.h"
#include "store/lock.h"

namespace switchyard::cli {
namespace {

namespace fs = std::filesystem;

Usage run_usage() {
  return {
      "run",
      "EXPERIMENT.toml|RESULT.h5 [-o OUT.h5] [--set KEY=VALUE]... [OPTIONS]",
      "Runs an experiment, or repeats the one stored in a result, alone or under mpirun or srun.\n"
      "Ctrl-C ends it with the steps that are finished. `switchyard list settings` names every "
      "key.",
      {{"output,o", "FILE", "the result (default: the input's name, here)"},
       {"dry-run", "", "print the resolved settings, the memory and the file's size; run nothing"},
       {"resume", "", "continue the output from its last finished step, or its checkpoint"},
       {"verbose,v", "", "print all that `show` does, in place of one screen"},
       {"force", "", "replace the output if it exists"}},
      "  switchyard run first-run -o first.h5\n"
      "  switchyard run first-run --set devices=2048 --set mode=plan --dry-run\n"
      "  mpirun -n 2 switchyard run first.h5 -o again.h5"};
}

fs::path default_output(const fs::path& input, bool resume) {
  if (!fs::is_regular_file(input) || !is_hdf5(input)) return input.stem().string() + ".h5";
  return resume ? input : fs::path(input.stem().string() + "-repeat.h5");
}

/// Prints an experiment file, with what it would need as comments.
void dry_run(const Experiment& experiment, const Job& job, Runner& runner) {
  runner.check_ranks(experiment);
  const MemoryNeed need = memory_need(experiment, job);
  if (!job.transport.is_root()) return;
  const std::vector<std::string> notes = runner.check_inputs(experiment);
  const Footprint& rank = need.largest_rank;
  const std::int32_t ranks = job.transport.ranks();
  fmt::print("{}\n", to_toml(experiment.settings));
  fmt::print("# topology: {}\n", printable(outline(experiment.machine)));
  if (const Network network(experiment.topology, {experiment.settings.devices});
      !network.slice().empty()) {
    fmt::print("# the devices are {}\n", network.slice());
  }
  fmt::print("# memory needed: about {} a rank on {}, {} in all\n", format_bytes(rank.on_host()),
             counted(ranks, "rank"), format_bytes(need.all_ranks));
  if (rank.tensors_on_gpu)
    fmt::print("#   and about {} on its GPU: weights, activations, scratch {}, buffers {}\n",
               format_bytes(rank.on_gpu()), format_bytes(rank.gpu_scratch),
               format_bytes(rank.gpu_buffers));
  fmt::print("#   weights {}, activations {}, assignments {}, records {}, costing {}\n",
             format_bytes(rank.weights), format_bytes(rank.activations), format_bytes(rank.routing),
             format_bytes(rank.records), format_bytes(rank.costing));
  fmt::print("# result file size: {} before compression\n",
             format_bytes(result_schema(experiment, ranks).bytes()));
  if (experiment.settings.mode == Mode::train) {
    fmt::print("# checkpoint size: about {}, for {} parameters\n",
               format_bytes(checkpoint_bytes(experiment)),
               format_count(count_parameters(experiment.model_spec().architecture).total()));
  }
  for (const std::string& note : notes) fmt::print("# note: {}\n", printable(note));
  if (!need.shortage.empty()) fmt::print("# it would be refused here: {}\n", need.shortage);
}

std::string what_is_left(const Summary& run, Cause cause) {
  std::string text = fmt::format("{} holds {} of {}", run.file, run.steps_done,
                                 counted(run.settings.steps, "step"));
  if (run.training) {
    const std::string& path = run.training->checkpoint;
    text += path.empty() ? ", there is no checkpoint yet"
                         : fmt::format(", {} has the weights after {}", path,
                                       counted(Checkpoint(unpinned(path)).step(), "step"));
  }
  return text + (cause == Cause::divergence
                     ? ". Try a lower train.learning_rate, or more train.warmup_steps"
                     : ", and --resume continues it");
}

void run_command(const Options& options, const Job& job, UnresolvedConfig unresolved) {
  options.exclude("resume", "force");
  const fs::path output =
      options.has("output") ? fs::path(options.text("output"))
                            : default_output(options.operands(1, 1).front(), options.has("resume"));
  if (options.has("resume") && exists(output)) unresolved.keep_shape_of(Result(output));
  Experiment experiment = resolve(unresolved);
  if (!unresolved.sweep().empty()) {
    experiment.notes.emplace_back("the file's [sweep] was left aside; `switchyard sweep` runs it");
  }
  Runner runner(job);
  if (options.has("dry-run")) return dry_run(experiment, job, runner);

  const Existing existing = options.has("force")    ? Existing::replace
                            : options.has("resume") ? Existing::resume
                                                    : Existing::refuse;
  const auto describe = options.has("verbose") ? describe_run : brief_run;
  std::optional<OutputLock> lock;
  if (job.transport.is_root() && !lock.emplace(output, OutputLock::IfTaken::give_up).held())
    refuse("{} is being written by another job; wait, or name another with -o", output.string());
  try {
    ProgressBar bar(job.transport);
    together(job.transport, [&] {
      runner.run(experiment, output, existing,
                 [&](std::int64_t done, std::int64_t total) { bar.update(done, total); });
    });
  } catch (const SharedError& error) {
    if (!runner.published()) throw;
    const Summary summary = summarize(output);
    if (error.cause() == Cause::interrupt) fmt::print("{}", describe(summary));
    throw SharedError(error.cause(),
                      fmt::format("{}; {}", error.what(), what_is_left(summary, error.cause())));
  }
  if (job.transport.is_root()) fmt::print("{}", describe(summarize(output)));
}

}  // namespace

int run(Arguments arguments) { return on_all_ranks(run_usage(), arguments, run_command); }

}  // namespace switchyard::cli
