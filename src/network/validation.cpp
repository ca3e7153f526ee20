#include "network/validation.h"

#include <algorithm>
#include <set>

#include "core/blocks.h"
#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

constexpr std::size_t kLeastToSplit = 6;

[[noreturn]] void ask_per_node(const Measurement& point, const std::string& doubt) {
  refuse("{}: {}; say how many of its {} shared a node, with --per-node N or --per-node {}=N",
         point.where, doubt, counted(point.ranks, "rank"), point.series);
}

/// `widest` is the most ranks that any host of the measurements had.
std::int32_t ranks_on_a_node(const Topology& machine, const Measurement& point,
                             std::int32_t widest) {
  const HostLayout& hosts = point.hosts;
  const std::int32_t node = machine.node_size();
  if (machine.tiers.size() == 1) return node;
  if (!hosts.doubt.empty()) ask_per_node(point, hosts.doubt);
  if (hosts.ranks == 0) return node;
  // A job that uses a part of each host has as small a part of each rack.
  if (node > kMostOnAHost)
    return hosts.ranks < widest ? std::max(1, node / widest) * hosts.ranks : node;

  const std::int32_t on_host = std::max(std::min(hosts.ranks, point.ranks), hosts.all_ranks);
  if (on_host > node && !hosts.of_processes) {
    ask_per_node(point,
                 fmt::format("a host has {}, but a node of {} has {}", counted(on_host, "rank"),
                             machine.name, counted(node, "device")));
  }
  if (2 * on_host <= node && hosts.distinct_devices >= 2 * on_host) {
    ask_per_node(point, fmt::format("its hosts have {} each, but the first {} ranks all have other "
                                    "devices, so the hosts may be containers on one node",
                                    counted(on_host, "rank"), hosts.distinct_devices));
  }
  return hosts.ranks;
}

/// The model is of one exchange, alone on its links.
void check_own_links(const Topology& machine, const Measurement& point) {
  if (point.hosts.all_ranks <= point.hosts.ranks || point.hosts.ranks == point.ranks) return;
  for (std::size_t t = 0; t < machine.tiers.size(); ++t) {
    const Tier& tier = machine.tiers[t];
    const std::int32_t member = tier.devices / tier.members();
    if (divide_up(point.ranks, point.per_node) * machine.node_size() <= member) return;
    if (t == 0 || (tier.links >= member && tier.multipath == Multipath::fixed)) continue;
    refuse(
        "{}: several groups ran at once, and in {} they share the links of the tier {}; measure "
        "without NCCL_TESTS_SPLIT",
        point.where, machine.name, tier.name);
  }
}

/// Empty if the file's hosts are the nodes that are taken.
std::string placing_note(const Topology& machine, const Measurement& point, bool given) {
  const std::int32_t said = std::min(point.hosts.ranks, point.ranks);
  if (machine.tiers.size() == 1) return {};
  if (said == 0 && !given) {
    return "where the files do not say which ranks shared a node, ranks were taken to fill the "
           "nodes in order; --per-node N changes that";
  }
  if (said == 0 || said == point.per_node || !point.hosts.doubt.empty() ||
      machine.node_size() > kMostOnAHost)
    return {};
  return fmt::format("some hosts had {}, but were fitted as {} a node", counted(said, "rank"),
                     point.per_node);
}

}  // namespace

std::vector<std::string> place_ranks(const Topology& machine, std::span<Measurement> points) {
  const std::int32_t node = machine.node_size();
  std::int32_t widest = 0;
  for (const Measurement& point : points)
    widest = std::max({widest, point.hosts.ranks, point.hosts.all_ranks});
  std::vector<std::string> notes;
  for (Measurement& point : points) {
    const bool given = point.per_node > 0;
    if (!given) point.per_node = ranks_on_a_node(machine, point, widest);
    // A number that counts the ranks of all groups agrees with the log, which knows the groups.
    if (given && point.per_node == point.hosts.all_ranks && point.hosts.doubt.empty())
      point.per_node = point.hosts.ranks;
    point.per_node = std::min({point.per_node, node, point.ranks});
    if (divide_up(point.ranks, point.per_node) > machine.devices() / node) {
      refuse("{}: {} at {} a node are more than the topology {} holds, which has {} of {}",
             point.where, counted(point.ranks, "rank"), point.per_node, machine.name,
             counted(machine.devices() / node, "node"), node);
    }
    check_own_links(machine, point);
    if (std::string note = placing_note(machine, point, given);
        !note.empty() && std::ranges::count(notes, note) == 0)
      notes.push_back(std::move(note));
  }
  return notes;
}

Split usual_split(Calibrator& calibrator, std::span<const Measurement> points) {
  const Measurement& largest = *std::ranges::max_element(points, {}, &Measurement::ranks);
  const auto comparable = std::ranges::count_if(points, [&](const Measurement& point) {
    return point.ranks < largest.ranks &&
           calibrator.outermost(point) >= calibrator.outermost(largest);
  });
  Split split{std::vector<bool>(points.size()), {}};
  if (comparable >= 2) {
    for (std::size_t i = 0; i < points.size(); ++i)
      split.left_out[i] = points[i].ranks == largest.ranks;
    split.description = "the run of " + counted(largest.ranks, "rank");
    return split;
  }
  std::map<std::int32_t, std::set<double>> sizes;
  for (const Measurement& point : points) sizes[point.ranks].insert(point.bytes);
  for (std::size_t i = 0; i < points.size() && points.size() >= kLeastToSplit; ++i) {
    const std::set<double>& own = sizes[points[i].ranks];
    split.left_out[i] =
        own.size() > 2 && std::distance(own.begin(), own.find(points[i].bytes)) % 3 == 1;
  }
  split.description = "every third size";
  return split;
}

}  // namespace switchyard
