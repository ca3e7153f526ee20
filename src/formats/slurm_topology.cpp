#include "formats/slurm_topology.h"

#include <utility>

#include "core/error.h"

namespace switchyard {

SlurmTopology slurm_topology(SwitchTree tree, Topology like, const std::string& like_name,
                             const SlurmLinks& given) {
  SlurmTopology found{std::move(like), tree.notes};
  std::vector<Tier>& tiers = found.topology.tiers;
  const std::vector<Tier> usual = std::exchange(tiers, {tiers.front()});
  Tier& node = tiers.front();
  if (given.per_node > 0) node.extents = {given.per_node};
  node.rails = Rails::none;

  // Where the first tier is a rack, Slurm's nodes are its hosts, and a block or a leaf is the rack.
  const bool racks = usual[0].members() > 16;
  if (racks && given.per_node == 0) {
    refuse(
        "a node of {} is a rack; say how many devices each of Slurm's nodes has, with --per-node N",
        like_name);
  }
  std::int64_t nodes = 1;
  if (racks && !tree.sizes.empty()) {
    node.extents[0] = narrow<std::int32_t>(node.extents[0] * (nodes = tree.sizes.front()));
    tree.sizes.erase(tree.sizes.begin());
  }

  if (usual.size() < 2 && !given.bandwidth)
    refuse("{} has no network between nodes; add --bandwidth RATE", like_name);
  Tier tier = usual.size() > 1 ? usual[1] : Tier();
  // Unless links are given, a device has as much of the network as in the other machine.
  tier.links = given.links > 0
                   ? narrow<std::int32_t>(given.links * nodes)
                   : std::max(1, narrow<std::int32_t>(std::int64_t{tier.links} * node.members() /
                                                      usual[0].members()));
  tier.bandwidth = given.bandwidth.value_or(tier.bandwidth);
  tier.shape = Shape::switched;
  tier.edges.clear();
  tier.cube = 0;
  tier.rails = Rails::none;
  for (const std::int32_t size : tree.sizes) {
    const std::size_t height = tiers.size();
    tier.name = height == 1 ? "leaf" : height == 2 ? "spine" : fmt::format("level-{}", height);
    tier.extents = {size};
    tiers.push_back(tier);
    nodes *= size;
    // Switches pass on what their links bring; the hosts' own costs are paid once, below.
    tier = {};
    tier.links = narrow<std::int32_t>(std::int64_t{tiers.back().links} * size);
    tier.bandwidth = {tiers.back().bandwidth.value /
                      (height == 1 ? given.oversubscription.value_or(1) : 1)};
    tier.latency = usual.size() > 2 ? usual[2].latency : Seconds(1e-6);
  }

  if (nodes < tree.listed)
    found.notes.push_back(fmt::format("the even part has {} of the {} nodes", nodes, tree.listed));
  if (racks)
    found.notes.emplace_back("each block or leaf is taken as a rack, which is the first tier");
  if (tree.blocks && !racks)
    found.notes.emplace_back("each block is taken as a leaf switch, under one more");
  if (tree.sizes.size() > 1 && !given.oversubscription) {
    found.notes.emplace_back(
        "the file does not count links, so no tier is oversubscribed; --oversubscription X changes "
        "that");
  }
  return found;
}

}  // namespace switchyard
