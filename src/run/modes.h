#pragma once

#include <memory>

#include "experiment/experiment.h"
#include "record/recorder.h"

namespace switchyard {

/// Runs an experiment's steps, to one depth of the line from routing to tensors.
class Stepper {
 public:
  Stepper() = default;
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  virtual ~Stepper() = default;

  /// Collective. Only in training, or where a router adapts, does a step depend on those before it.
  virtual void run(std::int64_t step, Recorder& recorder) = 0;
  /// Collective. Routes as `run` would, and changes nothing.
  virtual void profile_routing(std::int64_t step, Recorder& recorder) { run(step, recorder); }
  /// Collective. Between two steps.
  virtual void move_experts(const std::vector<Placement>& placements) = 0;
  /// Collective. After the last step is complete.
  virtual void finish(Recorder& /*recorder*/) {}
};

/// A training run's checkpoint.
struct Checkpointing {
  std::filesystem::path path;
  std::int64_t first_step = 0;  ///< if not 0, the step of the one that is there
  Attributes attributes;        ///< on the root
};

// All are collective.
[[nodiscard]] std::unique_ptr<Stepper> train_mode(const Experiment& experiment,
                                                  const ExecutionContext& exec,
                                                  const std::vector<Placement>& placements,
                                                  Checkpointing checkpointing);
[[nodiscard]] std::unique_ptr<Stepper> plan_mode(const Experiment& experiment,
                                                 const ExecutionContext& exec,
                                                 const std::vector<Placement>& placements);
[[nodiscard]] std::unique_ptr<Stepper> execute_mode(const Experiment& experiment,
                                                    const ExecutionContext& exec,
                                                    const std::vector<Placement>& placements);
[[nodiscard]] std::unique_ptr<Stepper> infer_mode(const Experiment& experiment,
                                                  const ExecutionContext& exec,
                                                  const std::vector<Placement>& placements);
/// That of the experiment's mode.
[[nodiscard]] std::unique_ptr<Stepper> make_stepper(const Experiment& experiment,
                                                    const ExecutionContext& exec,
                                                    const std::vector<Placement>& placements,
                                                    const Checkpointing& checkpointing);

/// A plan of one layer, with its routing forced even, its experts placed in order, and no
/// straggler. Each token has `width` choices, and capacity is still sized for top_k.
[[nodiscard]] Experiment forced_even(const Experiment& experiment, std::int32_t width);
/// Collective. Gives the model, which only the root has, the even routing that `like` needs.
void add_even_routing(FullModel* model, const RoutingSamples& like, const Experiment& experiment,
                      const ExecutionContext& exec);

/// What some steps showed that were not recorded.
struct ProfilingPass {
  std::vector<Profile> profiles;  ///< by layer
  ErrorBudget modelled = {};      ///< of a step; known on the root
};

[[nodiscard]] ProfilingPass profile_routing(const Experiment& whole_step,
                                            const ExecutionContext& exec,
                                            const std::vector<Placement>& placements,
                                            Profile::Detail detail, std::int64_t first_step,
                                            std::int64_t steps);

/// How many devices `plan` takes at a time where they do not depend on each other.
[[nodiscard]] std::int32_t wave_devices(const LayerSpec& spec, std::int32_t threads);

}  // namespace switchyard
