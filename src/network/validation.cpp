#include "network/validation.h"

#include <algorithm>
#include <set>

#include "core/blocks.h"
#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

constexpr std::int32_t kMostOnAHost = 16;
constexpr std::size_t kLeastToSplit = 6;

}  // namespace

void place_ranks(const Topology& machine, std::int32_t per_node, std::span<Measurement> points) {
  const std::int32_t node = machine.node_size();
  const auto fits = [&](const Measurement& point, std::int32_t each) {
    return divide_up(point.ranks, each > 0 ? std::min(each, node) : node) <=
           machine.devices() / node;
  };
  const bool hosts_are_nodes =
      node <= kMostOnAHost && std::ranges::all_of(points, [&](const Measurement& point) {
        return fits(point, point.per_host);
      });
  for (Measurement& point : points) {
    point.per_node = per_node > 0 ? per_node : hosts_are_nodes ? point.per_host : 0;
    if (point.per_node == 0) point.per_node = node;
    point.per_node = std::min({point.per_node, node, point.ranks});
    if (!fits(point, point.per_node)) {
      refuse("{}: {} at {} a node are more than the topology {} holds, which has {} of {}",
             point.where, counted(point.ranks, "rank"), point.per_node, machine.name,
             counted(machine.devices() / node, "node"), node);
    }
  }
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
