#pragma once

#include <cstdint>
#include <optional>

#include "architecture/architecture.h"
#include "core/units.h"
#include "kernels/backend.h"
#include "network/exchange.h"
#include "routing/capacity.h"
#include "routing/document_pool.h"
#include "routing/weights.h"

namespace switchyard {

/// What a choice's weight scales. Llama 4 scales the expert's input.
enum class WeightOn : std::uint8_t { output, input };

/// How a token picks and weights its experts.
struct GateRule {
  std::int32_t top_k = 1;
  kernels::Score score = kernels::Score::softmax;
  Weighting weighting;
  WeightOn weight_on = WeightOn::output;
  std::int32_t expert_groups = 1;
  std::int32_t groups_kept = 1;
  kernels::GroupScore group_score = kernels::GroupScore::two_best;
  double second_threshold = 0;  ///< 0: the second choice is always asked for
  std::int32_t reroute_rounds = 0;
  // Only in training.
  double jitter = 0;
  DocumentPool pool = {};
};

/// How training evens out one layer's load. The weights are those of one micro-batch.
struct BalanceRule {
  std::int32_t block = 0;     ///< consecutive devices that add up their counts over a step; or 0
  std::int32_t sequence = 1;  ///< without a block, each so many tokens count alone
  double weight = 0;
  double local_weight = 0;  ///< of a further term, on each device's own counts
  double z_weight = 0;
  double bias_rate = 0;  ///< needs one block of all devices
};

/// What only layers that learn have.
struct Learning {
  double init_scale = 1;
  double expert_dropout = 0;
  BalanceRule balance;
};

/// Where the weights' first values come from.
enum class Start : std::uint8_t {
  seeded,
  loaded,       ///< none is drawn, and none takes memory until it is assigned
  loaded_bf16,  ///< the same where bf16 holds all but the routers' exactly, so that it may store
                ///< them
};

/// All that decides what the layers compute. Nothing here depends on the ranks.
struct LayerSpec {
  std::uint64_t seed = 0;
  std::int32_t tokens = 1;  ///< of one device
  FeedForwardShape shape = {.experts = 1};
  kernels::Dtype dtype = kernels::Dtype::fp32;
  bool backward = false;
  GateRule gate;
  Capacity capacity;
  Exchange exchange;
  std::optional<Learning> learning = {};
  kernels::Dtype router_dtype = kernels::Dtype::fp32;
  float norm_epsilon = 1e-6F;
  Start start = Start::seeded;

  [[nodiscard]] std::int32_t devices() const { return exchange.devices; }

  /// How many next-best experts a token may need for rerouting.
  [[nodiscard]] std::int32_t spares() const {
    const std::int32_t eligible = shape.experts / gate.expert_groups * gate.groups_kept;
    return std::min(eligible - gate.top_k, gate.top_k * gate.reroute_rounds);
  }

  [[nodiscard]] kernels::Selection selection() const {
    return {gate.score, gate.top_k + spares(), gate.expert_groups, gate.groups_kept,
            gate.group_score};
  }
};

}  // namespace switchyard
