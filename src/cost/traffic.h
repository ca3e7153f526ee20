#pragma once

#include <span>
#include <vector>

#include "cost/peers.h"
#include "cost/spec.h"
#include "plan/tally.h"

namespace switchyard {

/// The messages of one phase of a dispatch, laid on the links both ways.
class HopTraffic {
 public:
  /// With `padded`, the rows that are not padding are counted apart as well.
  HopTraffic(const Network& network, bool padded);

  void clear();
  /// One sender's messages come together, and end with `flush`.
  void add(const Flow& flow);
  void flush(DeviceId from) { writer_.flush(from, peers); }

  [[nodiscard]] std::vector<Load> loads(Direction direction, bool with_padding) const;
  /// By sender: the longest.
  [[nodiscard]] std::vector<double> latency() const;

  // The parts of several sets of senders add, or join, to those of all.
  std::vector<Count> counters;             ///< [with padding, without][direction][counter]
  std::vector<std::int64_t> latency_bits;  ///< of a double, which only its sender's set has
  Peers peers;

 private:
  const Network* network_;
  bool padded_;
  PeerWriter writer_;
};

/// What the plans of some devices ask of the machine in one layer. All are integers, so the sums
/// over threads and ranks are exact.
class LayerTraffic {
 public:
  struct Device {
    std::int64_t rows_out = 0;  ///< that it gathers from its tokens, its own experts' included
    std::int64_t useful_out = 0;
    std::int64_t rows_in = 0;  ///< that arrive for its experts
    std::int64_t load = 0;     ///< assignments that those serve
  };

  LayerTraffic(const Network& network, const CostSpec& spec);

  void clear();
  void add(const Routed& routed);
  /// Takes in another thread's.
  void absorb(LayerTraffic& other);
  /// The arrays that add up over ranks. `first.peers` and `flows` join.
  [[nodiscard]] std::vector<std::span<std::int64_t>> sums();

  /// Lays the phases after the first on the links.
  [[nodiscard]] std::vector<HopTraffic> relayed_hops(const Network& network);

  std::vector<Device> devices;
  std::vector<std::int64_t> kept;  ///< [group, expert]
  /// In the first phase each sender has only its own rows, so messages go straight to the links.
  HopTraffic first;
  /// By phase. Relayed rows must first be merged into messages, and the fluid model needs them all.
  std::vector<FlowSet> flows;

 private:
  const CostSpec* spec_;
};

}  // namespace switchyard
