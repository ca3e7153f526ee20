// A network's links. routes.cpp has the ways over them.

#include "topology/network.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/blocks.h"
#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

constexpr std::int64_t kMaxCounters = 1 << 25;

/// `members` of a unit are in use. Sets `slice` if they are only a part of a torus.
std::unique_ptr<Wiring> format(const Tier& tier, std::int32_t& members, std::string& slice) {
  switch (tier.shape) {
    case Shape::switched: return switch_wiring(members);
    case Shape::full_mesh: return mesh_wiring(members = tier.members());
    case Shape::graph: members = tier.members(); return graph_wiring(tier);
    case Shape::torus: break;
  }
  const Slice box = slice_of(tier, members);
  if (members < tier.members() && members > 1) {
    slice = fmt::format("a {} slice of the {} torus", fmt::join(box.sides, " × "),
                        fmt::join(tier.extents, " × "));
  }
  members = std::reduce(box.sides.begin(), box.sides.end(), 1, std::multiplies());
  return torus_wiring(box);
}

}  // namespace

std::string describe(const Topology& topology, LinkName link) {
  if (link.tier < 0) return "none";
  const std::string& tier = topology.tiers.at(link.tier).name;
  if (link.from == kSwitch) return fmt::format("the {} link into device {}", tier, link.to);
  if (link.to == kSwitch) return fmt::format("the {} link out of device {}", tier, link.from);
  return fmt::format("the {} link from device {} to device {}", tier, link.from, link.to);
}

Network::Network(const Topology& topology, Allocation allocation)
    : topology_(topology), allocation_(allocation) {
  if (allocation_.per_node >= topology.node_size()) allocation_.per_node = 0;
  if (allocation_.per_node > 0 && divide_up(allocation.devices, allocation_.per_node) >
                                      topology.devices() / topology.node_size()) {
    refuse("{} at {} a node need more nodes than {} has", counted(allocation.devices, "device"),
           allocation.per_node, topology.name);
  }
  std::int32_t positions = position(DeviceId{allocation.devices - 1}) + 1;
  for (const Tier& tier : topology_.tiers) {
    // A message may change rails at a device that the job does not have.
    const std::int32_t member = tier.devices / tier.members();
    if (tier.rails == Rails::inner && positions > member) {
      positions = static_cast<std::int32_t>(divide_up(positions, member)) * member;
    }
  }
  for (const Tier& tier : topology_.tiers) add_level(tier, positions);
  choose_shortcuts(positions);
  ports_.reserve(positions * levels_.size());
  for (std::int32_t at = 0; at < positions; ++at) {
    for (const Level& level : levels_) {
      const std::int32_t blocks = std::min(level.tier->links, level.member_devices);
      const std::int32_t block = at % level.member_devices / (level.member_devices / blocks);
      ports_.push_back({at / level.tier->devices, at % level.tier->devices / level.member_devices,
                        level.tier->multipath == Multipath::spread ? 0 : block, block});
    }
  }
}

void Network::add_level(const Tier& tier, std::int32_t positions) {
  Level& level = levels_.emplace_back();
  level.tier = &tier;
  level.member_devices = tier.devices / tier.members();
  level.units = static_cast<std::int32_t>(divide_up(positions, tier.devices));
  level.members =
      static_cast<std::int32_t>(divide_up(std::min(positions, tier.devices), level.member_devices));
  level.lanes = tier.multipath == Multipath::hash     ? tier.links
                : tier.multipath == Multipath::spread ? 1
                                                      : std::min(tier.links, level.member_devices);
  level.width = tier.links / level.lanes;
  const std::int64_t rows = std::int64_t{level.units} * level.lanes;
  const auto check = [&](std::int64_t each) {
    if (static_cast<double>(rows) * static_cast<double>(each) <=
        static_cast<double>(kMaxCounters - counters_)) {
      return;
    }
    refuse(
        "{}: with the tier \"{}\", {} have more than the limit of {} links, or pairs of a "
        "graph's members; use fewer devices, or shape = \"switch\"",
        topology_.name, tier.name, counted(allocation_.devices, "device"),
        with_commas(kMaxCounters));
  };
  if (tier.shape == Shape::graph) check(std::int64_t{tier.members()} * tier.members());
  level.wiring = format(tier, level.members, slice_);
  level.lane_links = level.wiring->links();
  level.lane_counters = level.wiring->counters();
  check(level.lane_counters);
  level.first_link = links_;
  level.first_counter = counters_;
  links_ += static_cast<std::int32_t>(rows * level.lane_links);
  counters_ += rows * level.lane_counters;
}

DeviceRange Network::devices_at(std::int32_t position, std::int32_t count) const {
  const auto before = [&](std::int32_t at) {
    const std::int32_t node = topology_.node_size();
    const std::int32_t each = allocation_.per_node > 0 ? allocation_.per_node : node;
    return std::min(devices(), at / node * each + std::min(at % node, each));
  };
  const std::int32_t end = before(position + count);
  const std::int32_t first = std::min(before(position), end - 1);
  return {DeviceId{first}, end - first};
}

int Network::tier_of(std::int32_t link) const {
  return static_cast<int>(std::ranges::upper_bound(levels_, link, {}, &Level::first_link) -
                          levels_.begin() - 1);
}

DeviceRange Network::end_of(std::int32_t link, int end) const {
  const Level& level = levels_[tier_of(link)];
  const auto row = static_cast<std::int32_t>((link - level.first_link) / level.lane_links);
  const std::int32_t member = level.wiring->ends((link - level.first_link) % level.lane_links)[end];
  if (member == kSwitch) return {DeviceId{kSwitch}, 0};
  const std::int32_t first =
      row / level.lanes * level.tier->devices + member * level.member_devices;
  if (level.tier->multipath != Multipath::fixed) return devices_at(first, level.member_devices);
  const std::int32_t block = level.member_devices / level.lanes;
  return devices_at(first + row % level.lanes * block, block);
}

LinkName Network::name(std::int32_t link) const {
  return {tier_of(link), index(end_of(link, 0).first), index(end_of(link, 1).first)};
}

DeviceRange Network::owners(std::int32_t link) const {
  const DeviceRange from = end_of(link, 0);
  return from.count > 0 ? from : end_of(link, 1);
}

std::vector<std::int32_t> Network::links_at(DeviceId device, int tier) const {
  const Level& level = levels_[tier];
  const Port port = ports(position(device))[tier];
  const std::int64_t first =
      level.first_link + (std::int64_t{port.unit} * level.lanes + port.lane) * level.lane_links;
  std::vector<std::int32_t> found;
  for (std::int64_t link = 0; link < level.lane_links; ++link) {
    if (std::ranges::count(level.wiring->ends(link), port.member) > 0) {
      found.push_back(static_cast<std::int32_t>(first + link));
    }
  }
  return found;
}

std::vector<Load> Network::loads(std::span<const Count> counted) const {
  std::vector<Count> counters(counted.begin(), counted.end());
  count_ends(counters.data());
  std::vector<Load> loads(links_);
  for (const Level& level : levels_) {
    const std::int64_t rows = std::int64_t{level.units} * level.lanes;
    for (std::int64_t row = 0; row < rows; ++row) {
      level.wiring->spread(counters.data() + level.first_counter + row * level.lane_counters,
                           loads.data() + level.first_link + row * level.lane_links);
    }
    for (Load& load : std::span(loads).subspan(level.first_link, rows * level.lane_links)) {
      load = {load.amount / level.width, load.messages / level.width};
    }
  }
  return loads;
}

double latency_of(std::span<const Tier> tiers, const Crossings& crossings) {
  double seconds = 0;
  for (std::size_t t = 0; t < tiers.size(); ++t) seconds += crossings[t] * tiers[t].latency.count();
  return seconds;
}

}  // namespace switchyard
