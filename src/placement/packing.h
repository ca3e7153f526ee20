#pragma once

// Experts on devices, at the least load for the busiest. An expert's replicas share its load
// evenly, and no two of them share a device.

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "core/random.h"
#include "placement/placement.h"

namespace switchyard {

/// The room that some devices have for experts.
struct Shelves {
  std::int32_t devices = 1;
  std::int32_t slots = 1;  ///< of each device
  bool replicas = true;    ///< spare slots may hold them

  /// How many replicas fit, beyond one copy of each expert.
  [[nodiscard]] std::int32_t spare(std::int32_t experts) const {
    return replicas ? devices * std::min(slots, experts) - experts : 0;
  }
};

/// Gives each of `spare` more copies to the expert whose copies carry most. No other counts make
/// the heaviest copy lighter.
[[nodiscard]] std::vector<std::int32_t> count_copies(std::span<const double> loads,
                                                     std::int32_t devices, std::int32_t spare);

/// A placement that is being improved. It uses all the spare slots that it may.
class Packing {
 public:
  /// Replicates, and then gives the heaviest copy to the lightest device, again and again.
  Packing(std::span<const double> loads, Shelves shelves);
  /// As many copies as possible stay where `earlier` has them. Unless it is to `recount` them as
  /// above, an expert keeps its number of copies, if those fill the shelves.
  Packing(std::span<const double> loads, Shelves shelves, const SlotTable& earlier, bool recount);

  /// Searches until the busiest device is down to `target`, or for a fixed amount of work. With
  /// `gently` it changes only a few slots at a time.
  void improve(double target, bool gently = false);

  [[nodiscard]] double busiest() const { return total_[busiest_device()]; }
  [[nodiscard]] SlotTable table() const;

 private:
  static constexpr std::int32_t kEmpty = -1;

  [[nodiscard]] std::int32_t size() const { return static_cast<std::int32_t>(expert_.size()); }
  [[nodiscard]] std::int32_t device_of(std::int32_t slot) const { return slot / shelves_.slots; }
  [[nodiscard]] std::int32_t busiest_device() const;
  /// The device's slot that holds the expert, or −1.
  [[nodiscard]] std::int32_t find(std::int32_t device, std::int32_t expert) const;
  [[nodiscard]] bool can_swap(std::int32_t a, std::int32_t b) const;

  void swap(std::int32_t a, std::int32_t b);
  /// Works out the shares and totals afresh.
  void weigh();
  /// Places the copies that `missing` counts, the heaviest first.
  void pack(std::span<const std::int32_t> missing);
  void repack();
  /// Swaps the busiest device's experts for lighter ones while that helps. Returns its work.
  std::int64_t descend(double target, std::int64_t most_work);
  /// Takes a replica from one expert, and gives it to another.
  void move_replica(RandomStream& stream);
  void shake(RandomStream& stream);

  std::span<const double> loads_;
  Shelves shelves_;
  std::vector<std::int32_t> copies_;  ///< by expert
  std::vector<std::int32_t> expert_;  ///< by slot
  std::vector<double> share_;         ///< by slot
  std::vector<double> total_;         ///< by device
};

}  // namespace switchyard
