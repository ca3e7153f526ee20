#pragma once

#include <span>
#include <string>
#include <vector>

#include "topology/wiring.h"

namespace switchyard {

/// Which of a topology's devices a job has: the first so many, on a torus a compact slice.
struct Allocation {
  std::int32_t devices = 1;
  std::int32_t per_node = 0;  ///< if positive, only the first so many of each node
  std::uint64_t seed = 0;     ///< of multipath hashing
};

/// A directed link, by the first device behind each end. A switch is `kSwitch`.
struct LinkName {
  std::int32_t tier = -1;  ///< negative: no link
  std::int32_t from = kSwitch;
  std::int32_t to = kSwitch;

  friend auto operator<=>(const LinkName&, const LinkName&) = default;
};

/// "the fabric link into device 3".
[[nodiscard]] std::string describe(const Topology& topology, LinkName link);

/// How many times a message meets each tier's latency.
using Crossings = std::array<std::int32_t, kMaxTiers>;
[[nodiscard]] double latency_of(std::span<const Tier> tiers, const Crossings& crossings);

/// The links of a job's devices, and each message's route over them. Links that always share their
/// traffic evenly count as one.
class Network {
 public:
  /// Refuses a machine with more links than can be costed.
  Network(const Topology& topology, Allocation allocation);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  [[nodiscard]] const Topology& topology() const { return topology_; }
  [[nodiscard]] std::int32_t devices() const { return allocation_.devices; }
  /// The job's devices in a full node.
  [[nodiscard]] std::int32_t node_size() const {
    return allocation_.per_node > 0 ? allocation_.per_node : topology_.node_size();
  }
  /// "a 16 × 8 slice of the 32 × 32 torus", or nothing if no torus is cut.
  [[nodiscard]] const std::string& slice() const { return slice_; }
  /// As `Topology::distance`.
  [[nodiscard]] int distance(DeviceId a, DeviceId b) const {
    return topology_.distance(DeviceId{position(a)}, DeviceId{position(b)});
  }

  [[nodiscard]] std::int32_t links() const { return links_; }
  [[nodiscard]] int tier_of(std::int32_t link) const;
  [[nodiscard]] LinkName name(std::int32_t link) const;
  /// The devices that a link is attached to; for idle hardware, the nearest.
  [[nodiscard]] DeviceRange owners(std::int32_t link) const;
  /// The links of one tier that a device is attached to.
  [[nodiscard]] std::vector<std::int32_t> links_at(DeviceId device, int tier) const;

  /// Appends a message's links. Returns its latency.
  double route(DeviceId from, DeviceId to, std::vector<LinkShare>& out) const;

  [[nodiscard]] std::int64_t counters() const { return counters_; }
  /// Counts one message. Returns its latency.
  double count(DeviceId from, DeviceId to, std::int64_t amount, Count* counters) const;
  /// The same, faster, for two different devices; and its answer in `back`.
  double count_both_ways(DeviceId from, DeviceId to, std::int64_t amount, Count* out,
                         Count* back) const;
  /// Counts a message of amount 1 between each two devices. Returns their distinct crossings.
  std::vector<Crossings> count_even(Count* counters) const;
  /// What each link carries; where several count as one, each of those.
  [[nodiscard]] std::vector<Load> loads(std::span<const Count> counted) const;

 private:
  /// How millions of messages are counted without following each.
  enum class Shortcut : std::uint8_t {
    none,
    by_ends,  ///< switches only: totals for each sender and receiver become links once, in `loads`
    one_hop,  ///< every tier inside is private
  };
  /// A tier's links, as [unit, lane, link of the wiring].
  struct Level {
    const Tier* tier;
    std::unique_ptr<Wiring> wiring;
    std::int32_t member_devices, members, units;
    std::int32_t lanes;  ///< of a member: links that carry different traffic
    std::int32_t width;  ///< links in a lane
    std::int64_t lane_links, lane_counters;
    std::int64_t first_link, first_counter;
    Shortcut shortcut;  ///< for messages whose outermost tier this is
    double latency;     ///< theirs with a shortcut; for `one_hop`, of each hop
  };
  /// Where a device meets a tier.
  struct Port {
    std::int32_t unit, member, lane;
    std::int32_t block;  ///< its lane if the links were fixed
  };
  /// The legs of a message on its way out, up to and across its outermost tier; and on its way in.
  enum Legs : std::uint8_t { outbound = 1, inbound = 2, all = 3 };

  void add_level(const Tier& tier, std::int32_t positions);
  [[nodiscard]] std::int32_t position(DeviceId device) const {
    const std::int32_t each = allocation_.per_node;
    return each == 0 ? index(device)
                     : index(device) / each * topology_.node_size() + index(device) % each;
  }
  [[nodiscard]] DeviceRange devices_at(std::int32_t position, std::int32_t count) const;
  [[nodiscard]] const Port* ports(std::int32_t at) const { return &ports_[at * levels_.size()]; }
  [[nodiscard]] std::int32_t gateway(int tier, const Port* own, std::int32_t lane,
                                     const Port* peer) const;
  /// The devices behind one end of a link.
  [[nodiscard]] DeviceRange end_of(std::int32_t link, int end) const;
  /// Calls visit(level, row, hop) for each leg; a row is a unit's lane. `visit` returns the hops.
  /// Then calls crossed(tier, times) for each tier whose latency is met.
  template <class Visit, class Crossed>
  void for_each_leg(std::int32_t from, std::int32_t to, Legs legs, const Visit& visit,
                    const Crossed& crossed) const;
  void choose_shortcuts(std::int32_t positions);
  /// The outermost tier that a message uses.
  [[nodiscard]] int top_of(const Port* a, const Port* b) const;
  /// Where a position's totals are: sent, then received.
  [[nodiscard]] std::int64_t ends_at(std::int32_t position, int top) const {
    return first_end_ + 2 * (position * std::ssize(levels_) + top);
  }
  /// Moves those totals to the counters of the links.
  void count_ends(Count* counters) const;
  template <class Crossed>
  void count_legs(std::int32_t from, std::int32_t to, Legs legs, Count count, Count* counters,
                  const Crossed& crossed) const;

  Topology topology_;
  Allocation allocation_;
  std::string slice_;
  std::vector<Level> levels_;
  std::vector<Port> ports_;  ///< [position in the topology, tier]
  std::int32_t links_ = 0;
  std::int64_t counters_ = 0;
  std::int64_t first_end_ = 0;
};

}  // namespace switchyard
