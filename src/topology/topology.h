#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/ids.h"
#include "core/units.h"
#include "device/device.h"

namespace switchyard {

inline constexpr std::int32_t kMaxDevices = 1 << 20;
inline constexpr std::size_t kMaxTiers = 16;

enum class Shape : std::uint8_t { switched, torus, full_mesh, graph };

/// Which of a member's links a message takes: those of its device, all of them evenly, or one by a
/// hash. A hash also picks one of several shortest ways, which the others split evenly.
enum class Multipath : std::uint8_t { fixed, spread, hash };

/// With rails, link j of every member meets only the other members' link j. A message for another
/// rail changes over in the next tier out, or first inside its own member.
enum class Rails : std::uint8_t { none, outer, inner };

/// What decides how long one link is busy.
struct LinkCost {
  BytesPerSecond bandwidth;     ///< each direction
  double efficiency = 1;        ///< the share of `bandwidth` that long transfers reach
  Seconds message_cost{};       ///< a link's time for each message
  Seconds ramp{};               ///< a transfer of this ideal length reaches half of the rate
  double lone_penalty = 0;      ///< a transfer in m messages takes 1 + this/m times as long
  Bytes small_message = {};     ///< messages up to this size use a low-latency protocol,
  double small_efficiency = 1;  ///< which reaches this share of the rate, and has no ramp

  [[nodiscard]] double link_seconds(double bytes, double messages) const;
};

/// One level of a machine. It joins members (devices, or units of the tier before) into a unit.
struct Tier : LinkCost {
  std::string name;
  Shape shape = Shape::switched;
  std::vector<std::int32_t> extents;               ///< one number, or a torus's sides
  std::vector<std::array<std::int32_t, 2>> edges;  ///< of a graph; repeated ones are parallel
  std::int32_t links = 1;                          ///< of each member
  Seconds latency{};
  bool is_private = false;  ///< traffic that leaves the unit does not use its links
  Multipath multipath = Multipath::fixed;
  Rails rails = Rails::none;
  std::int32_t devices = 1;  ///< in one unit
  std::int32_t cube = 0;     ///< the side of the cubes that a torus is switched together from, or 0

  [[nodiscard]] std::int32_t members() const;
};

/// What a topology's parameters were fitted to.
struct Calibration {
  /// Even exchanges among one number of ranks.
  struct Run {
    std::int32_t ranks = 0;
    Bytes least, most;  ///< a rank
  };

  std::string source;
  std::vector<Run> runs;
  std::vector<std::string> tiers;         ///< that set the time of some run
  std::vector<std::string> undetermined;  ///< as "tier.key"
  double median_error = 0;                ///< of the fitted points
  double spread = 0;  ///< holds 80% of the errors on points that were left out; 0 if unknown
};

struct Topology {
  std::string name;
  std::string library;  ///< the shipped one that moves its bytes unless another is chosen, or none
  Device device;
  Bytes memory;             ///< of a device
  std::vector<Tier> tiers;  ///< from the inside out; the innermost varies fastest in device numbers
  std::optional<Calibration> calibration;

  [[nodiscard]] std::int32_t devices() const { return tiers.back().devices; }
  /// A node is a unit of the first tier.
  [[nodiscard]] std::int32_t node_size() const { return tiers.front().devices; }
  /// 0 if `a` is `b`; otherwise 1 + the position of the outermost tier between them.
  [[nodiscard]] int distance(DeviceId a, DeviceId b) const {
    int crossed = 0;
    for (std::int32_t unit = 1; index(a) / unit != index(b) / unit;)
      unit = tiers[crossed++].devices;
    return crossed;
  }
};

/// `Topology::distance` from one device to many, without a division for each.
class Surroundings {
 public:
  Surroundings(const Topology& topology, DeviceId device) : tiers_(topology.tiers.size()) {
    for (std::size_t t = 0, size = 1; t < tiers_; size = topology.tiers[t++].devices) {
      units_[t] = {static_cast<std::uint32_t>(index(device) / size * size),
                   static_cast<std::uint32_t>(size)};
    }
  }

  [[nodiscard]] int distance(DeviceId to) const {
    int outside = 0;
    for (std::size_t t = 0; t < tiers_; ++t)
      outside += int{index(to) - units_[t].first >= units_[t].size};
    return outside;
  }

 private:
  struct Unit {
    std::uint32_t first, size;
  };
  std::size_t tiers_;
  std::array<Unit, kMaxTiers> units_{};
};

[[nodiscard]] std::vector<std::string> tier_names(const Topology& topology);
/// What each `Topology::distance` is called: "on device", and then the tiers.
[[nodiscard]] std::vector<std::string> distance_names(const Topology& topology);
/// The position of the tier that a user names, whatever its letter case; refuses any other name.
[[nodiscard]] int find_tier(const Topology& topology, std::string_view name, std::string_view where,
                            std::string_view what);

/// "node 8 × fabric 256".
[[nodiscard]] std::string outline(const Topology& topology);

}  // namespace switchyard
