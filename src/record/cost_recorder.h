#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cost/timeline.h"
#include "experiment/experiment.h"
#include "layer/execution_context.h"
#include "record/accumulator.h"
#include "store/file.h"

namespace switchyard {

/// Costs a run's plans. Each thread of each rank lays its own devices' messages on the links; the
/// root plays the timeline on their sum, and writes the group `modelled`.
class CostRecorder {
 public:
  /// `file` is as for a `Recorder`.
  CostRecorder(const Experiment& experiment, const ExecutionContext& exec, File* file);

  void begin_layer();
  void add(const Routed& routed, int worker) { traffic_[worker].add(routed); }
  /// Collective.
  void end_layer(Pass pass, const Placement& placement);
  void end_batch();
  void add_moves(std::int32_t layer, std::vector<Flow> moves) { moves_[layer] = std::move(moves); }
  [[nodiscard]] double step_seconds() const { return step_seconds_; }

 private:
  /// Costs the layer's moves, and forgets them.
  double move(Pass pass);
  void write_critical(const LayerCost& cost);
  void gather(LayerTraffic& traffic);
  void write_seconds(std::int32_t layer, std::span<double> seconds);

  const ExecutionContext& exec_;
  File* file_;
  bool per_device_;
  CostSpec spec_;
  Network network_;
  std::vector<LayerTraffic> traffic_;  ///< one a thread
  LayerCoster coster_;
  Timeline timeline_;
  std::int32_t batches_;
  MicroBatchAccumulator<double> step_phases_, step_parts_;
  Pass pass_;
  double expert_bytes_;
  std::map<std::int32_t, std::vector<Flow>> moves_;  ///< by layer
  double step_seconds_ = 0;
};

}  // namespace switchyard
