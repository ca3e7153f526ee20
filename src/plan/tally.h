#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "topology/topology.h"

namespace switchyard {

/// The counts that a layer records, in assignments, tokens and rows. All are integers, so adding
/// the `words` of two sets of devices is exact.
class Tally {
 public:
  enum Total : std::uint8_t {
    tokens,          ///< real ones
    unserved,        ///< real tokens that no expert serves
    zero_choices,    ///< of zero-computation experts
    rerouted,        ///< assignments kept by another expert than the one asked
    padding_rows,    ///< empty rows that leave a device
    moved_choices,   ///< assignments that leave a device, once for each phase
    active_devices,  ///< whose group has any real token; the next two are sums over them
    slots,
    capacity_tokens,
    kTotals
  };

  Tally(const Topology& topology, std::int32_t devices, std::int32_t experts);

  void clear();
  void add(const Routed& routed, DispatchFormat format);
  [[nodiscard]] std::span<std::int64_t> words() { return words_; }

  [[nodiscard]] std::int64_t total(Total which) const { return words_[which]; }
  /// Entry 0 is rows delivered on their own device; the others are by the outermost tier crossed.
  [[nodiscard]] std::span<std::int64_t> tier_rows() { return part(0); }
  [[nodiscard]] std::span<std::int64_t> demand() { return part(1); }
  [[nodiscard]] std::span<std::int64_t> kept() { return part(2); }
  // By device. Rows sent and received include those that a device relays.
  [[nodiscard]] std::span<std::int64_t> sent() { return part(3); }
  [[nodiscard]] std::span<std::int64_t> received() { return part(4); }
  /// Assignments that a device's experts serve.
  [[nodiscard]] std::span<std::int64_t> load() { return part(5); }
  /// Assignments that a device's tokens lose.
  [[nodiscard]] std::span<std::int64_t> dropped() { return part(6); }

 private:
  [[nodiscard]] std::span<std::int64_t> part(int i) {
    return {&words_[starts_[i]], starts_[i + 1] - starts_[i]};
  }
  void add_assignments(const Routed& routed);

  const Topology* topology_;
  std::vector<std::size_t> starts_;
  std::vector<std::int64_t> words_;
};

}  // namespace switchyard
