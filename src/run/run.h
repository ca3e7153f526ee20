#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "experiment/experiment.h"
#include "layer/execution_context.h"
#include "run/job.h"

namespace switchyard {

/// What to do about a result that is already there.
enum class Existing : std::uint8_t { refuse, replace, resume };

/// How far a run is: steps done, of how many.
using Progress = std::function<void(std::int64_t done, std::int64_t total)>;

/// One rank's back end and ranks for an experiment, in a job.
struct Execution {
  /// Collective.
  Execution(const Experiment& experiment, const Job& job);

  std::unique_ptr<kernels::Backend> cpu;
  ExecutionContext context;
};

/// Runs experiments in one job.
class Runner {
 public:
  explicit Runner(const Job& job) : job_(job) {}

  /// Refuses an experiment that cannot be spread over this job's ranks.
  void check_ranks(const Experiment& experiment) const;
  /// On the root: reads the inputs through, and refuses bad ones. Returns notes for the result.
  std::vector<std::string> check_inputs(const Experiment& experiment);
  /// Collective: all that can be known to go wrong, but for the output. Returns those notes.
  std::vector<std::string> check(const Experiment& experiment);

  /// On the root: how an earlier result or checkpoint is not one of this experiment, if it is not.
  [[nodiscard]] std::optional<std::string> difference(const Experiment& experiment,
                                                      const File& earlier);

  /// Collective. After an error or an interrupt, the file holds the steps that were finished.
  void run(const Experiment& experiment, const std::filesystem::path& output, Existing existing,
           const Progress& progress);

  /// Whether the last `run` got as far as making its file. Known on the root.
  [[nodiscard]] bool published() const { return published_; }

 private:
  [[nodiscard]] Attributes provenance(const Experiment& experiment,
                                      const std::vector<std::string>& notes);
  /// Refuses an earlier file that is not of this experiment, or of a shorter one.
  void check_resumable(const Experiment& experiment, const File& earlier);
  /// On the root: the step that a training run starts from. Refuses what would lose a checkpoint.
  [[nodiscard]] std::int64_t checkpoint_step(const Experiment& experiment,
                                             const std::filesystem::path& path,
                                             const Result* earlier, bool replace);
  [[nodiscard]] std::optional<Result> open_to_resume(const Experiment& experiment,
                                                     const std::filesystem::path& output);

  const Job& job_;
  bool published_ = false;
};

}  // namespace switchyard
