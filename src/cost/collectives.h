#pragma once

// The exchanges beside dispatch and combine.

#include <span>
#include <vector>

#include "network/trust.h"
#include "placement/placement.h"

namespace switchyard {

class Collectives {
 public:
  /// `library` is none, or has collectives. It is kept by reference.
  Collectives(const Network& network, const std::optional<Library>& library,
              std::span<const DegradedLink> degraded = {});

  /// A few bytes between each two devices of each block: by Bruck's ⌈log₂ n⌉ rounds, or directly if
  /// that is faster. Without a library, only a small block sends directly. Returns each block's
  /// time.
  [[nodiscard]] std::vector<double> small_all_to_all(std::int32_t block, double bytes_a_peer) const;
  /// A sum of a few bytes over each block; without a library, by recursive doubling. Returns each
  /// block's time.
  [[nodiscard]] std::vector<double> small_all_reduce(std::int32_t block, double bytes) const;

  /// A collective that `uses_rings`, in all the communicators at once.
  [[nodiscard]] Estimate among(std::span<const Communicator> communicators,
                               Collective collective) const;
  /// A sum of many bytes over all devices.
  [[nodiscard]] Estimate all_reduce(double bytes) const;
  /// The same among each expert's copies, for all experts at once.
  [[nodiscard]] Estimate all_reduce_copies(const Placement& placement,
                                           double bytes_an_expert) const;
  /// Any messages, sent directly. Their amounts are in units of `unit_bytes`.
  [[nodiscard]] double sends(std::span<const Flow> flows, double unit_bytes) const;

 private:
  struct Stage;

  /// Each device sends `bytes` to those `distances` after it, round its block; or with `swap`,
  /// where the block is a power of two, to those whose number differs in that bit.
  [[nodiscard]] std::vector<double> round(std::int32_t block,
                                          std::span<const std::int32_t> distances, double bytes,
                                          bool swap = false) const;
  [[nodiscard]] std::vector<double> block_seconds(std::span<const Load> loads,
                                                  std::span<const double> latency,
                                                  double unit_bytes, std::int32_t block) const;
  void add_rings(const std::vector<DeviceId>& members, double bytes, std::size_t tier,
                 std::vector<Stage>& stages) const;
  /// Without a library: the links' own arithmetic, one tier after another.
  [[nodiscard]] double tier_by_tier(std::span<const Communicator> communicators,
                                    double passes) const;

  const Network& network_;
  const std::optional<Library>& library_;
  ExchangeCost cost_;
  std::span<const DegradedLink> degraded_;
};

}  // namespace switchyard
