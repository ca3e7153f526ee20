#include "cli/importers.h"
#include "core/files.h"
#include "experiment/experiment.h"
#include "formats/astra.h"
#include "formats/slurm.h"
#include "render/phrases.h"
#include "topology/file.h"
#include "topology/names.h"

namespace switchyard::cli {
namespace {

/// The machine of --like, under the output's name and with nothing fitted.
Topology model_machine(const Options& options, const std::string& file, const char* lacking) {
  if (!options.has("like")) {
    refuse("{}: does not say {}; add --like T, with a topology file or one of {}", file, lacking,
           joined(names_of(shipped_topologies()), ", "));
  }
  Topology topology = load_topology(options.text("like"));
  topology.name = printable(std::filesystem::path(options.text("output")).stem().string());
  topology.calibration.reset();
  return topology;
}

ImportReport save_topology(const Options& options, const std::string& source,
                           const Topology& draft) {
  const std::string text = to_toml(draft);
  const Topology topology = parse_topology(text, source + ", as a topology");
  write_text(options.text("output"), text, options.has("force"));
  ImportReport found{
      {{"read", source},
       {"devices", fmt::format("{}, like those of {}", with_commas(topology.devices()),
                               options.text("like"))}}};
  for (const Tier& tier : topology.tiers) {
    found.rows.push_back(
        {tier.name, fmt::format("a {} of {}, each with {} of {}; {}",
                                shape_names()[static_cast<int>(tier.shape)], tier.members(),
                                counted(tier.links, "link"), rate(tier.bandwidth.value),
                                seconds(tier.latency.count()))});
  }
  return found;
}

}  // namespace

ImportReport import_slurm(const Options& options, const std::string& file) {
  SwitchTree tree =
      read_slurm(file, expand_hosts(options.text("nodes"), "--nodes"), options.has("trim"));
  Topology topology = model_machine(options, file, "what a node holds, nor how fast the links are");
  const std::vector<Tier> like = std::exchange(topology.tiers, {topology.tiers.front()});
  const auto count = [&](const char* name, std::int32_t fallback) {
    return static_cast<std::int32_t>(
        options.value(name, std::to_string(fallback)).integer(1, 1024));
  };
  Tier& node = topology.tiers.front();
  if (options.has("per-node")) node.extents = {count("per-node", 0)};
  node.rails = Rails::none;
  // Where the first tier is a rack, Slurm's nodes are its hosts, and a block or a leaf is the rack.
  const bool racks = like[0].members() > 16;
  if (racks && !options.has("per-node"))
    refuse(
        "a node of {} is a rack; say how many devices each of Slurm's nodes has, with --per-node N",
        options.text("like"));
  std::int64_t nodes = 1;
  if (racks && !tree.sizes.empty()) {
    node.extents[0] = narrow<std::int32_t>(node.extents[0] * (nodes = tree.sizes.front()));
    tree.sizes.erase(tree.sizes.begin());
  }
  if (like.size() < 2 && !options.has("bandwidth"))
    refuse("{} has no network between nodes; add --bandwidth RATE", options.text("like"));

  Tier tier = like.size() > 1 ? like[1] : Tier();
  // Without --links, a device has as much of the network as in the model.
  tier.links = options.has("links")
                   ? narrow<std::int32_t>(count("links", 0) * nodes)
                   : std::max(1, narrow<std::int32_t>(std::int64_t{tier.links} * node.members() /
                                                      like[0].members()));
  if (options.has("bandwidth"))
    tier.bandwidth = parse_bandwidth(options.text("bandwidth"), "--bandwidth");
  tier.shape = Shape::switched;
  tier.edges.clear();
  tier.rails = Rails::none;
  const double oversubscription = options.value("oversubscription", "1").number(1e-3, 1e3);
  for (const std::int32_t size : tree.sizes) {
    const std::size_t height = topology.tiers.size();
    tier.name = height == 1 ? "leaf" : height == 2 ? "spine" : fmt::format("level-{}", height);
    tier.extents = {size};
    topology.tiers.push_back(tier);
    nodes *= size;
    // Switches pass on what their links bring; the hosts' own costs are paid once, below.
    tier = {.name = {},
            .extents = {},
            .edges = {},
            .links = narrow<std::int32_t>(std::int64_t{tier.links} * size),
            .bandwidth = {tier.bandwidth.value / (height == 1 ? oversubscription : 1)},
            .latency = like.size() > 2 ? like[2].latency : Seconds(1e-6)};
  }
  ImportReport found =
      save_topology(options,
                    fmt::format("{}: Slurm's {}, with {}", file, tree.blocks ? "blocks" : "tree",
                                counted(tree.listed, "node")),
                    topology);
  if (nodes < tree.listed)
    found.notes.push_back(fmt::format("the even part has {} of the {} nodes", nodes, tree.listed));
  if (racks)
    found.notes.emplace_back("each block or leaf is taken as a rack, which is the first tier");
  if (tree.blocks && !racks)
    found.notes.emplace_back("each block is taken as a leaf switch, under one more");
  if (tree.sizes.size() > 1 && !options.has("oversubscription"))
    found.notes.emplace_back(
        "the file does not count links, so no tier is oversubscribed; --oversubscription X changes "
        "that");
  return found;
}

ImportReport import_astra(const Options& options, const std::string& file) {
  std::vector<Tier> tiers = read_astra(file);
  Topology topology = model_machine(options, file, "how fast a device computes, nor its memory");
  topology.tiers = std::move(tiers);
  ImportReport found = save_topology(options, file + ": ASTRA-sim's network", topology);
  found.notes.emplace_back("as in ASTRA-sim, a GB is 2^30 bytes, and a switch is two hops");
  return found;
}

}  // namespace switchyard::cli
