#pragma once

// The exchanges beside dispatch and combine, as the rounds of messages that libraries send for
// them. Each round is costed with the bottleneck model.

#include <span>
#include <vector>

#include "network/bottleneck.h"
#include "placement/placement.h"

namespace switchyard {

class Collectives {
 public:
  Collectives(const Network& network, std::span<const DegradedLink> degraded)
      : network_(network), degraded_(degraded) {}

  /// A few bytes between each two devices of each block: by Bruck's ⌈log₂ n⌉ rounds, or directly if
  /// the block is small and that is faster. Returns each block's time.
  [[nodiscard]] std::vector<double> small_all_to_all(std::int32_t block, double bytes_a_peer) const;
  /// A sum of a few bytes over each block, by recursive doubling. Returns each block's time.
  [[nodiscard]] std::vector<double> small_all_reduce(std::int32_t block, double bytes) const;

  /// A sum of many bytes over all devices.
  [[nodiscard]] double all_reduce(double bytes) const;
  /// The same among each expert's copies, for all experts at once.
  [[nodiscard]] double all_reduce_copies(const Placement& placement, double bytes_an_expert) const;

 private:
  struct Stage;

  /// Each device sends `bytes` to those `distances` after it, round its block; or with `swap`,
  /// where the block is a power of two, to those whose number differs in that bit.
  [[nodiscard]] std::vector<double> round(std::int32_t block,
                                          std::span<const std::int32_t> distances, double bytes,
                                          bool swap = false) const;
  void add_rings(const std::vector<DeviceId>& members, double bytes, std::size_t tier,
                 std::vector<Stage>& stages) const;
  [[nodiscard]] double seconds_of(std::vector<Stage>& stages) const;

  const Network& network_;
  std::span<const DegradedLink> degraded_;
};

}  // namespace switchyard
