#pragma once

// What a result keeps of the training run that made its `routing.checkpoint`, so that its cost can
// be set beside that run's settings and loss wherever the files go.

#include <optional>
#include <string>
#include <vector>

#include "core/numbers.h"
#include "experiment/experiment.h"
#include "store/result.h"

namespace switchyard {

struct TrainedModel {
  std::vector<Node> settings;  ///< those that its user set, by their preferred names
  std::int64_t steps = 0;      ///< the updates that the weights have had
  /// As the training run found it, under its own routing and capacity.
  double validation_loss = kNaN;
};

struct TrainingRecord {
  Attributes attributes;
  std::vector<std::string> notes;
};

/// Empty unless the experiment reads a checkpoint that a run trained. The loss is that of the
/// result beside the checkpoint, if that is of the same run and step.
[[nodiscard]] TrainingRecord training_record(const Experiment& experiment);

[[nodiscard]] std::optional<TrainedModel> read_trained_model(const Result& result);

}  // namespace switchyard
