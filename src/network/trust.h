#pragma once

// How far a modelled exchange or collective can be trusted: in words, and as a range.

#include "core/estimate.h"
#include "network/rings.h"

namespace switchyard {

struct Basis {
  std::string kind;  ///< "calibrated", "extrapolated" or "data sheet"
  std::string reason;
};

/// What is asked of the model, to hold against what was measured.
struct Extent {
  std::int32_t ranks = 1;
  double bytes = 0;           ///< a rank
  std::size_t outermost = 0;  ///< as `Topology::distance`
  bool rings = false;
  std::int32_t nodes = 0;  ///< of rings, if known
  bool send = false;

  [[nodiscard]] Reach reach() const { return outermost > 1 ? Reach::network : Reach::node; }
};

/// The last `Topology::distance` that has any of `tier_bytes`.
[[nodiscard]] std::size_t outermost_of(std::span<const double> tier_bytes);

[[nodiscard]] Basis basis_of(const Topology& topology, const std::optional<Library>& library,
                             const Extent& extent);

/// An exchange, as far as the bottleneck model needs it.
struct ExchangePattern {
  ExchangeScope scope;
  double bytes = 0;  ///< a rank
  std::vector<Leg> legs;
  double skew = 1;    ///< the most that a device sends or receives, over the mean
  bool send = false;  ///< a ring of sends, and no all-to-all

  [[nodiscard]] Extent extent() const;
  [[nodiscard]] double seconds(const Topology& topology,
                               const std::optional<Library>& library) const;
  /// The same, with its range.
  [[nodiscard]] Estimate estimate(const Topology& topology,
                                  const std::optional<Library>& library) const;
};

[[nodiscard]] Extent extent_of(const RingLoad& load);

/// Of a collective that is modelled as taking `seconds`.
[[nodiscard]] Spread spread_of(const Topology& topology, const std::optional<Library>& library,
                               const RingLoad& load, Collective collective, double seconds);

}  // namespace switchyard
