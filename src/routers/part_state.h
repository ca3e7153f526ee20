#pragma once

#include "comm/transport.h"
#include "switchyard/router.h"

namespace switchyard {

/// The cluster that a router's parts see. With no devices there is none: every token and every
/// expert is then on device 0, and nothing is counted.
struct RouterSite {
  std::int32_t devices = 0;
  std::int32_t node_size = 1;

  [[nodiscard]] std::int32_t devices_in(StateScope scope) const {
    return scope == StateScope::device ? 1
           : scope == StateScope::node ? node_size
                                       : std::max(1, devices);
  }
  [[nodiscard]] std::int32_t units_of(StateScope scope) const {
    return static_cast<std::int32_t>(divide_up(std::max(1, devices), devices_in(scope)));
  }
};

/// What one layer's router has learnt, beside its weights.
struct RouterMemory {
  using State = std::vector<std::vector<float>>;  ///< by unit of the scope

  std::vector<float> bias;              ///< by expert; empty for none
  std::map<std::string, State> states;  ///< by part
};

/// A state for so many units. From another number of them, each gets their mean.
[[nodiscard]] RouterMemory::State for_units(RouterMemory::State state, std::int32_t units);

/// One part's counts in one layer. They add up in the order of the devices, on any ranks.
class ScopeSums {
 public:
  ScopeSums(RouterSite site, StateScope scope, std::size_t size);

  /// For one of this rank's devices to fill. Threads may fill different ones at once.
  [[nodiscard]] std::span<double> counts_of(DeviceId device);
  /// Collective. Adds a batch's counts to the sums, which begin anew with micro-batch 0.
  void gather(Pass pass, Transport& transport);

  [[nodiscard]] std::int32_t unit_of(DeviceId device) const { return index(device) / unit_; }
  [[nodiscard]] RouterStep of_unit(std::int64_t unit) const;

 private:
  std::int32_t unit_;
  std::size_t row_;  ///< the counts, and then how many batches they are of
  std::vector<double> by_device_, by_unit_;
};

}  // namespace switchyard
