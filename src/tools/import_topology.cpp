#include "core/error.h"
#include "core/files.h"
#include "experiment/experiment.h"
#include "formats/astra.h"
#include "formats/slurm_topology.h"
#include "tools/importers.h"
#include "topology/file.h"
#include "topology/names.h"

namespace switchyard {
namespace {

/// The machine of --like, under the output's name and with nothing fitted.
Topology model_machine(const ImportRequest& request, const std::string& file, const char* lacking) {
  if (request.like.empty()) {
    refuse("{}: does not say {}; add --like T, with a topology file or one of {}", file, lacking,
           joined(names_of(shipped_topologies()), ", "));
  }
  Topology topology = load_topology(request.like);
  topology.name = printable(std::filesystem::path(request.output).stem().string());
  topology.calibration.reset();
  return topology;
}

ImportReport save_topology(const ImportRequest& request, const std::string& source,
                           const Topology& made) {
  const std::string text = to_toml(made);
  const Topology topology = parse_topology(text, source + ", as a topology");
  write_text(request.output, text, request.replace);
  ImportReport found{{{"read", source},
                      {"devices", fmt::format("{}, like those of {}",
                                              with_commas(topology.devices()), request.like)}}};
  for (const Tier& tier : topology.tiers) {
    found.rows.push_back({tier.name, fmt::format("a {} of {}, each with {} of {}; {}",
                                                 shape_names()[static_cast<int>(tier.shape)],
                                                 tier.members(), counted(tier.links, "link"),
                                                 format_bytes(tier.bandwidth.value) + "/s",
                                                 format_seconds(tier.latency.count()))});
  }
  return found;
}

}  // namespace

ImportReport import_slurm(const ImportRequest& request, const std::string& file) {
  const SwitchTree tree = read_slurm(file, {request.topology, request.nodes, request.trim});
  const auto [topology, notes] = slurm_topology(
      tree, model_machine(request, file, "what a node holds, nor how fast the links are"),
      request.like, {request.per_node, request.links, request.bandwidth, request.oversubscription});
  ImportReport found =
      save_topology(request,
                    fmt::format("{}: Slurm's {}, with {}", file, tree.blocks ? "blocks" : "tree",
                                counted(tree.listed, "node")),
                    topology);
  found.notes = notes;
  return found;
}

ImportReport import_astra(const ImportRequest& request, const std::string& file) {
  std::vector<Tier> tiers = read_astra(file);
  Topology topology = model_machine(request, file, "how fast a device computes, nor its memory");
  topology.tiers = std::move(tiers);
  topology.library.clear();  // ASTRA-sim costs the links alone
  ImportReport found = save_topology(request, file + ": ASTRA-sim's network", topology);
  found.notes.emplace_back("as in ASTRA-sim, a GB is 2^30 bytes, and a switch is two hops");
  return found;
}

}  // namespace switchyard
