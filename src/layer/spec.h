#pragma once

#include <cstdint>
#include <optional>

#include "architecture/architecture.h"
#include "core/units.h"
#include "kernels/backend.h"
#include "network/exchange.h"
#include "routers/router_parts.h"
#include "routing/capacity.h"

namespace switchyard {

/// How training evens out one layer's load. The weights are those of one micro-batch.
struct BalanceRule {
  std::int32_t block = 0;     ///< consecutive devices that add up their counts over a step; or 0
  std::int32_t sequence = 1;  ///< without a block, each so many tokens count alone
  double weight = 0;
  double local_weight = 0;  ///< of a further term, on each device's own counts
  double z_weight = 0;
  double bias_rate = 0;  ///< needs one block of all devices
};

enum class InitDistribution : std::uint8_t { uniform, truncated_normal };

/// What only layers that learn have.
struct Learning {
  double init_scale = 1;
  double expert_dropout = 0;
  BalanceRule balance;
  double parts_weight = 0;  ///< of one device's loss from the router's parts
  double dropout = 0;       ///< outside the experts
  InitDistribution init = InitDistribution::uniform;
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
  RouterSite site = {};

  [[nodiscard]] std::int32_t devices() const { return exchange.devices; }

  [[nodiscard]] std::int32_t spares() const { return gate.spares(shape.router_outputs()); }
  [[nodiscard]] kernels::Selection selection() const {
    return gate.selection(shape.router_outputs());
  }
  [[nodiscard]] PartsSpec parts() const {
    return {gate,         seed, shape.router_outputs(),
            router_dtype, site, learning ? learning->parts_weight : 0};
  }
};

}  // namespace switchyard
