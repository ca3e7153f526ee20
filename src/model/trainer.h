#pragma once

#include "model/transformer.h"
#include "model/updater.h"

namespace switchyard {

/// What a step found, before its update.
struct StepFigures {
  double loss = 0;        ///< nats, mean over the targets of all devices and micro-batches
  double divergence = 0;  ///< the same mean of the divergence from a teacher
  double gradient_norm = 0;
  std::vector<Penalties> penalties;  ///< by MoE layer, means over the micro-batches
};

/// Collective. Of all devices' rows.
[[nodiscard]] double mean_over_targets(const Transformer& model, const Batch& batch,
                                       std::span<const float> losses);
/// Collective. That of a forward pass.
[[nodiscard]] double batch_loss(Transformer& model, const Batch& batch,
                                const ForwardOptions& options);

/// Takes a model through steps. All is collective.
class Trainer {
 public:
  Trainer(Transformer& model, const OptimizerSpec& optimizer)
      : model_(model), updater_(model.exec(), optimizer, model.weights()) {}

  /// From now on `share` of each target is what `teacher` predicts. It must outlive this.
  void learn_from(Transformer& teacher, double share) {
    teacher_ = &teacher;
    teacher_share_ = static_cast<float>(share);
  }

  /// Changes no weight. `passed` is called after each micro-batch.
  StepFigures find_gradients(std::int64_t step, std::span<const Batch> batches,
                             const std::function<void(std::int32_t micro_batch)>& passed);
  void update(std::int64_t step, const StepFigures& figures);

  [[nodiscard]] Updater& updater() { return updater_; }

 private:
  Transformer& model_;
  Updater updater_;
  Transformer* teacher_ = nullptr;
  float teacher_share_ = 0;
};

}  // namespace switchyard
