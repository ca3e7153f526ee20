#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ids.h"
#include "placement/replicas.h"

namespace switchyard {

/// The experts in the slots of consecutive devices, as [device, slot].
struct SlotTable {
  std::int32_t devices = 0;
  std::vector<ExpertId> experts;  ///< `none` is an empty slot

  [[nodiscard]] std::int32_t slots() const {
    return static_cast<std::int32_t>(experts.size() / devices);
  }
  /// The lowest expert that the devices of `range` lack, or `none`.
  [[nodiscard]] ExpertId missing(DeviceRange range, std::int32_t expert_count) const;
  [[nodiscard]] std::span<const ExpertId> on(std::int32_t device) const {
    return std::span(experts).subspan(std::size_t(device) * slots(), slots());
  }
  /// By expert, the device of each slot that holds it, in ascending order.
  [[nodiscard]] std::vector<std::vector<std::int32_t>> replicas(std::size_t expert_count) const;
  /// This table with empty slots added, up to `width` a device.
  [[nodiscard]] SlotTable widened(std::int32_t width) const;

  friend bool operator==(const SlotTable&, const SlotTable&) = default;
};

/// The most that any of one group's devices serves, if all of them send alike.
[[nodiscard]] double busiest_load(const SlotTable& table, std::span<const double> loads,
                                  const ReplicaRule& rule = {});

/// Where one layer's experts are. Each expert-parallel group holds every expert once or more.
class Placement {
 public:
  /// `table` is repeated to cover `devices`; `ep_size` divides its devices.
  Placement(SlotTable table, std::int32_t devices, std::int32_t ep_size, std::int32_t experts,
            ReplicaRule rule = {});

  [[nodiscard]] const SlotTable& table() const { return table_; }
  [[nodiscard]] const ReplicaRule& rule() const { return rule_; }
  [[nodiscard]] std::int32_t devices() const { return devices_; }
  [[nodiscard]] std::int32_t experts() const { return experts_; }
  [[nodiscard]] std::int32_t ep_size() const { return ep_size_; }
  [[nodiscard]] std::int32_t slots_per_device() const { return table_.slots(); }
  [[nodiscard]] bool has_replicas() const { return has_replicas_; }

  [[nodiscard]] DeviceRange group_of(DeviceId device) const {
    return {DeviceId{index(device) / ep_size_ * ep_size_}, ep_size_};
  }
  [[nodiscard]] std::span<const ExpertId> slots(DeviceId device) const;

  /// One group's experts. Positions count from the group's first device.
  struct Group {
    const std::int32_t* starts;
    const std::int32_t* positions;

    /// The position of each slot that holds the expert, lowest first.
    [[nodiscard]] std::span<const std::int32_t> replicas(ExpertId expert) const {
      return {positions + starts[index(expert)], positions + starts[index(expert) + 1]};
    }
  };
  [[nodiscard]] Group group(DeviceId member) const;

  /// An expert's copies are the devices, of all groups, that hold it. This counts those below
  /// device number `end`.
  [[nodiscard]] std::int32_t copies_before(ExpertId expert, std::int32_t end) const;
  [[nodiscard]] DeviceId copy(ExpertId expert, std::int32_t i) const;

 private:
  SlotTable table_;
  std::int32_t devices_;
  std::int32_t ep_size_;
  std::int32_t experts_;
  ReplicaRule rule_;
  bool has_replicas_ = false;
  std::vector<std::int32_t> starts_;  ///< into `positions_`, by [group of the table, expert]
  std::vector<std::int32_t> positions_;
  std::vector<std::vector<std::int32_t>> holders_;  ///< by expert: distinct devices of the table
};

}  // namespace switchyard
