#pragma once

#include <cstdint>
#include <span>

#include "placement/placement.h"
#include "routing/documents.h"

namespace switchyard {

/// A model in one process that routes for some devices of a cluster.
struct StandIn {
  DeviceId first{};                       ///< the one that its own first device stands for
  std::span<const Placement> placements;  ///< of the cluster, by layer
};

/// What the gate is told of its rows. It must last until the backward pass.
struct GateContext {
  std::span<const float> real = {};        ///< 1 for a token, 0 for padding; empty if there is none
  const Documents* documents = nullptr;    ///< a model has them, and all below need them
  std::span<const std::int32_t> ids = {};  ///< empty without a corpus
  bool training = false;                   ///< turns on noise, dropout and balancing
  std::span<const float> domain_mask = {};  ///< [domain, expert], if domains decide the routing
  bool keep_scores = false;
  const StandIn* stand_in = nullptr;  ///< with one, the caller settles the router's parts
};

}  // namespace switchyard
