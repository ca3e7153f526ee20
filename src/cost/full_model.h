#pragma once

#include "cost/spec.h"

namespace switchyard {

enum class Optimizer : std::uint8_t { adam, adafactor };
/// What is divided among a weight's copies: nothing, the optimiser's state, or its gradient too.
enum class ZeroStage : std::uint8_t { none, states, gradients };

/// The model around the MoE layers, and how it is trained.
struct FullModel {
  std::int32_t moe_layers = 0;
  std::int32_t dense_layers = 0;
  std::int32_t dense_d_ff = 0;
  std::int32_t attention_layers = 0;
  std::int32_t attention_width = 0;
  std::int64_t attention_weights = 0;  ///< of one layer
  std::int32_t vocabulary = 0;
  bool tied_embeddings = false;
  std::int32_t pipeline_stages = 1;
  std::int32_t micro_batches = 0;
  Optimizer optimizer = Optimizer::adam;
  ZeroStage zero_stage = ZeroStage::states;
};

/// What a run found of one MoE layer and one batch, on average.
struct MeanLayer {
  double seconds = 0;  ///< forward, and backward if there is one; without the last two
  double all_to_all_seconds = 0;
  double all_reduce_seconds = 0;
  double moving_seconds = 0;
  double slowdown = 1;     ///< of the slowest device
  double real_tokens = 0;  ///< of all devices; in T5, the encoder's
  double rows = 0;         ///< that the busiest device's experts compute
  double experts = 0;      ///< on the fullest device
};

struct Projection {
  double parameters = 0;
  double devices = 0;  ///< of all stages
  double step_seconds = 0;
  double tokens_per_second = 0;
  double all_to_all_share = 0;
  // Bytes on one device of the first stage. All but the weights are for training.
  double weights = 0, gradients = 0, optimizer = 0, activations = 0;

  [[nodiscard]] double training_bytes() const {
    return weights + gradients + optimizer + activations;
  }
};

/// What one copy of an expert takes along when it moves: its weights, and in training its share of
/// the optimiser's state.
[[nodiscard]] double expert_bytes(const FullModel& model, const CostSpec& spec);

/// Each pipeline stage is a copy of the network's devices, and has an equal part of the layers.
/// `sequence_length` is what a token attends to.
[[nodiscard]] Projection project(const FullModel& model, const CostSpec& spec,
                                 const Network& network, const MeanLayer& layer,
                                 std::int32_t sequence_length);

}  // namespace switchyard
