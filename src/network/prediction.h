#pragma once

// One exchange on its own.

#include <vector>

#include "network/fluid.h"
#include "network/trust.h"

namespace switchyard {

struct Solver {
  NetworkModel model = NetworkModel::bottleneck;
  double tolerance = 0.01;  ///< of the fluid model
};

struct Prediction {
  Estimate seconds;
  double latency = 0;  ///< the start-up, with the longest latency
  BusiestLink busiest;
  double busiest_bytes = 0;
  double size = 0;                 ///< as `largest_buffer`
  std::vector<double> tier_bytes;  ///< by `Topology::distance`, from source to destination
  ExchangePattern pattern;
};

/// Predicts exchanges on a network, by a library's route if there is one.
class Predictor {
 public:
  Predictor(const Network& network, std::optional<Library> library, Solver solver = {})
      : network_(network), library_(std::move(library)), solver_(solver) {}

  /// The flows' amounts are in units of `unit_bytes`. `ranks` exchange with each other; `send` is
  /// as in `ExchangePattern`.
  [[nodiscard]] Prediction flows(std::span<const Flow> flows, double unit_bytes, std::int32_t ranks,
                                 bool send = false) const;
  /// Each device sends an equal part of `size` to each device, itself included.
  [[nodiscard]] Prediction even(Bytes size) const;
  /// In each group at once: an even all-to-all, or a send from each member to the next.
  [[nodiscard]] Prediction among(std::span<const Communicator> groups, Collective collective) const;

 private:
  struct Hop;

  [[nodiscard]] Exchange route() const;
  [[nodiscard]] std::vector<Hop> laid(std::span<FlowSet> hops) const;
  /// Fills all but `size` and `tier_bytes`, which it reads.
  void time(std::span<const Hop> hops, double unit_bytes, std::int32_t ranks,
            Prediction& out) const;

  const Network& network_;
  std::optional<Library> library_;
  Solver solver_;
};

}  // namespace switchyard
