#pragma once

#include "checkpoint/loaded_model.h"
#include "experiment/experiment.h"
#include "sources/examples.h"

namespace switchyard {

/// Routes as a checkpoint does: its whole model reads each device's text, without drops.
class TrainedGate final : public Source {
 public:
  TrainedGate(const Experiment& experiment, const ExecutionContext& exec);

  void prepare(std::int64_t step, std::span<const Placement> placements) override;
  void route(Pass pass, DeviceId device, Assignments& out) const override;
  /// T5's decoder has shorter sequences, each of which is padded to the encoder's length.
  [[nodiscard]] bool pads() const override { return settings_.corrupts_spans() || pads_; }
  const BalanceSums* settle(Pass pass, Transport& transport) override;

 private:
  void read(std::int64_t step, std::span<const Placement> placements,
            const Arrangement* arrangement);

  const Settings& settings_;
  Transport& transport_;
  bool pads_;
  DeviceRange own_;
  Corpus corpus_;
  LoadedModel model_;
  Examples examples_;
  std::vector<std::vector<Assignments>> asked_;  ///< [layer, own device]
  std::vector<BalanceSums> balance_;
};

}  // namespace switchyard
