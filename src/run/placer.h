#pragma once

#include "experiment/placing_rule.h"
#include "record/recorder.h"
#include "run/modes.h"
#include "store/result.h"

namespace switchyard {

/// The table of each layer that a profile calls for. There is a drift for each layer, or none.
[[nodiscard]] std::vector<SlotTable> fit_tables(const Experiment& experiment,
                                                const PlacingRule& rule,
                                                std::span<const Profile> profiles,
                                                const kernels::Threads& threads,
                                                std::span<const Drift> drifts = {});

/// The first `devices` of a result's placement at one of its steps.
[[nodiscard]] std::vector<SlotTable> stored_tables(const Result& result, std::int64_t step,
                                                   std::int32_t devices);

/// Where a run's experts are, from step to step. Every rank works it out alike.
class Placer {
 public:
  /// Collective. From step `first_step` on; on the root, `earlier` then has the steps before it.
  Placer(const Experiment& experiment, const ExecutionContext& exec, std::int64_t first_step,
         const Result* earlier);

  [[nodiscard]] const std::vector<Placement>& placements() const { return placements_; }
  /// Writes those of step 0.
  void write_first(File& file) const;

  /// Collective. Places the experts again if that is due, and then runs the step.
  void run_step(std::int64_t step, Stepper& stepper, Recorder& recorder) {
    if (place_if_due(step, recorder)) stepper.move_experts(placements_);
    stepper.run(step, recorder);
  }

 private:
  /// Returns whether any expert moved.
  bool place_if_due(std::int64_t step, Recorder& recorder);
  void resume(std::int64_t first_step, const Result* earlier);
  void adopt(std::vector<SlotTable> tables);
  void write_history(std::int64_t step, File& file) const;

  const Experiment& experiment_;
  const Settings& s_;
  const ExecutionContext& exec_;
  PlacingRule rule_;
  std::vector<Placement> placements_;
  std::vector<std::int64_t> resumed_;  ///< [layer, expert]: kept since the last placing, before it
};

}  // namespace switchyard
