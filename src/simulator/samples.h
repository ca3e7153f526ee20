#pragma once

// What routing contributes to a job: for some micro-batches of each MoE layer, the work of every
// device that was routed.

#include <array>
#include <vector>

#include "cost/layer_cost.h"

namespace switchyard {

/// The amounts that routing decides.
enum class Piece : std::uint8_t {
  source_permute,  ///< seconds each way
  experts,         ///< seconds a chunk, forward
  expert_permute,  ///< seconds a chunk, each way
  out,             ///< seconds a chunk, to the experts
  back,
  counts,   ///< seconds, for the small exchanges of counts
  rows,     ///< that its experts compute, padding included
  arrived,  ///< rows, which may serve several experts each
  none
};

/// By piece and lane. A lane is a device, or several that wait for each other anyway.
using Pieces = std::array<std::vector<double>, static_cast<int>(Piece::none)>;

/// One micro-batch in one MoE layer.
struct LayerSample {
  LayerSample(const CostSpec& spec, const LayerCost& cost, const LayerTraffic& traffic,
              const Placement& placement);

  Pieces healthy;
  Pieces slow_links;  ///< the same with the step's slow links; empty without any
  Spread expert_spread, exchange_spread;
  double experts = 0;  ///< on the fullest device
  double moving = 0;   ///< seconds, before the step
  double filled = 1;   ///< its real tokens, as a share of a full batch's
  double choices = 1;  ///< the routed experts that those ask for, on average
  /// Of the experts' gradients, where an EP group has several replicas of some.
  double replica_all_reduce = 0;

  [[nodiscard]] const std::vector<double>& of(Piece piece) const {
    return healthy[static_cast<int>(piece)];
  }
};

/// One step's.
struct RoutingSamples {
  std::int32_t layers = 1;
  std::vector<LayerSample> all = {};  ///< [batch, layer]
  bool alike = false;                 ///< all devices have the same work, but for rounding
  double drop_rate = 0;

  [[nodiscard]] std::int32_t batches() const {
    return static_cast<std::int32_t>(all.size()) / layers;
  }
  /// The layer that stands for one of the `moe_layers` of a model.
  [[nodiscard]] std::int32_t layer_for(std::int32_t layer, std::int32_t moe_layers) const {
    return static_cast<std::int32_t>(std::int64_t{layer} * layers / moe_layers);
  }
  /// The place in `all` of what stands for a micro-batch there.
  [[nodiscard]] std::size_t place_for(std::int32_t layer, std::int32_t moe_layers,
                                      std::int32_t micro_batch) const;
  /// By place in `all`, with so many consecutive devices in a lane, which has the most of any.
  [[nodiscard]] std::vector<Pieces> in_lanes(std::int32_t lane_devices, bool slow_links) const;
};

/// The most experts on any of a table's devices.
[[nodiscard]] double fullest_device(const SlotTable& table);

}  // namespace switchyard
