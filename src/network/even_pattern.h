#pragma once

#include <string>
#include <vector>

#include "topology/network.h"

namespace switchyard {

/// What a file says of where a job's ranks were. What it does not say is 0.
struct HostLayout {
  std::int32_t ranks = 0;             ///< of the exchange, on a host
  std::int32_t all_ranks = 0;         ///< on a host, with those of groups that ran at the same time
  std::int32_t distinct_devices = 0;  ///< so many first ranks all differ in device or bus id
  bool of_processes = false;          ///< the ranks need not have had a device each
  std::string doubt = {};             ///< how the file contradicts itself, or what it lacks
};

/// The measured time of one even exchange.
struct Measurement {
  std::string series;
  std::int32_t ranks = 0;
  HostLayout hosts = {};
  double bytes = 0;  ///< a rank's whole buffer
  double seconds = 0;
  std::string where = {};
  std::int32_t per_node = 0;  ///< as in `Allocation`; 0 until given or worked out
};

/// What an even exchange among some ranks does, at any size: enough to give the bottleneck model's
/// time for any `tiers` that are wired as the machine's.
struct EvenPattern {
  EvenPattern(const Topology& machine, Allocation allocation);

  [[nodiscard]] double link_seconds(const std::vector<Tier>& tiers, std::size_t tier,
                                    const Measurement& point) const;
  /// The tier with the busiest link; of equals, the innermost.
  [[nodiscard]] int busiest(const std::vector<Tier>& tiers, const Measurement& point) const;
  [[nodiscard]] double seconds(const std::vector<Tier>& tiers, const Measurement& point) const;

  std::vector<double> messages;  ///< on each tier's busiest link
  std::vector<Crossings> crossings;
  int outermost = 0;
};

}  // namespace switchyard
