#pragma once

// One exchange on its own.

#include <string>
#include <vector>

#include "network/fluid.h"

namespace switchyard {

struct Solver {
  NetworkModel model = NetworkModel::bottleneck;
  double tolerance = 0.01;  ///< of the fluid model
};

struct Prediction {
  double seconds = 0;
  double latency = 0;  ///< the longest
  BusiestLink busiest;
  double busiest_bytes = 0;
  double size = 0;                 ///< as `largest_buffer`
  std::vector<double> tier_bytes;  ///< by `Topology::distance`
};

/// The flows' amounts are bytes.
[[nodiscard]] Prediction predict(const Network& network, std::span<const Flow> flows,
                                 Solver solver);
/// Each device sends an equal part of `size` to each device, itself included.
[[nodiscard]] Prediction predict_even(const Network& network, Bytes size, Solver solver);

/// How far a figure can be trusted.
struct Basis {
  std::string kind;  ///< "calibrated", "extrapolated" or "data sheet"
  std::string reason;
};

/// For exchanges among `ranks` devices of `size` each, which put `tier_bytes` on the tiers.
[[nodiscard]] Basis basis_of(const Topology& topology, std::int32_t ranks, double size,
                             std::span<const double> tier_bytes);

}  // namespace switchyard
