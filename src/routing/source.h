#pragma once

#include "core/ids.h"
#include "routing/balance.h"

namespace switchyard {

class Placement;
class Transport;

/// Routing that needs none of the layers' tensors: a sampler, a trace or a trained model.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  /// Collective. Comes before a step is routed. There is a placement for each layer.
  virtual void prepare(std::int64_t /*step*/, std::span<const Placement> /*placements*/) {}
  /// Fills `out`, which is reset to top_k choices a token. Several threads may call this at once.
  virtual void route(Pass pass, DeviceId device, Assignments& out) const = 0;
  /// Whether tokens can be padding. If not, devices need not compare their counts of real tokens.
  [[nodiscard]] virtual bool pads() const { return false; }
  /// Collective, once all of this rank's devices are routed in a layer. Returns their sums; null
  /// where there are no scores.
  virtual const BalanceSums* settle(Pass /*pass*/, Transport& /*transport*/) { return nullptr; }
};

}  // namespace switchyard
