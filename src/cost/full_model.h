#pragma once

// From the MoE layers that were planned to a step of the full model.

#include <span>

#include "architecture/counts.h"
#include "cost/error_budget.h"
#include "cost/spec.h"

namespace switchyard {

enum class Optimizer : std::uint8_t { adam, adafactor };

/// What a weight's data-parallel copies divide among them: nothing, the optimiser's state (ZeRO-1),
/// or its gradient too (ZeRO-2).
enum class ZeroStage : std::uint8_t { none, states, gradients };

/// How the full model is spread and trained. Each pipeline stage is a copy of the network's
/// devices, and has an equal part of the layers.
struct JobLayout {
  std::int32_t pipeline_stages = 1;
  std::int32_t micro_batches = 0;
  Optimizer optimizer = Optimizer::adam;
  ZeroStage zero_stage = ZeroStage::states;
};

/// What a step showed of one MoE layer and one micro-batch, on average.
struct MeanLayer {
  double seconds = 0;  ///< forward, and backward if there is one; without all-reduce and moving
  double all_to_all_seconds = 0;
  double all_reduce_seconds = 0;
  double moving_seconds = 0;
  double slowdown = 1;       ///< of the slowest device
  double real_tokens = 0;    ///< of all devices; with an encoder, the encoder's
  double routed_tokens = 0;  ///< that the busiest device's experts compute
  double experts = 0;        ///< on the fullest device
  ErrorBudget budget = {};   ///< of `seconds`, and of one gradient all-reduce
};

/// One step of the full model, or the mean of several.
struct FullModelStep {
  double parameters = 0;
  double step_seconds = 0;
  double all_to_all_seconds = 0;  ///< on the device that spends longest on them
  double tokens = 0;
  // Bytes on one device of the first stage. All but the weights are for training.
  double weights = 0, gradients = 0, optimizer = 0, activations = 0;
  ErrorBudget budget = {};  ///< of the step

  [[nodiscard]] double tokens_per_second() const { return tokens / step_seconds; }
  [[nodiscard]] double all_to_all_share() const { return all_to_all_seconds / step_seconds; }
  [[nodiscard]] double training_bytes() const {
    return weights + gradients + optimizer + activations;
  }
};

/// Times, tokens and activations are means. The rest follows the placement, and is the last step's.
[[nodiscard]] FullModelStep mean_step(std::span<const FullModelStep> steps);

/// What one copy of an expert takes along when it moves: its weights, and in training its share of
/// the optimiser's state.
[[nodiscard]] double expert_bytes(const JobLayout& layout, const CostSpec& spec);

class FullModel {
 public:
  /// `sequence_length` is what a token attends to.
  FullModel(const Architecture& model, const JobLayout& layout, const CostSpec& spec,
            const Network& network, std::int32_t sequence_length);

  /// If each of the model's MoE layers is like `layer`.
  [[nodiscard]] FullModelStep step(const MeanLayer& layer) const;

 private:
  JobLayout layout_;
  CostSpec spec_;
  ParameterCount parameters_;
  ActivationCount activations_;
  double moe_layers_, logits_;
  // Of all that is outside the MoE layers.
  double forward_seconds_ = 0;  ///< summed in the order that stored results have, unlike `forward_`
  ErrorBudget forward_;
  Estimate all_reduce_;
};

}  // namespace switchyard
