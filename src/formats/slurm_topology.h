#pragma once

// From Slurm's tree of switches to a topology.

#include <optional>

#include "formats/slurm.h"
#include "topology/topology.h"

namespace switchyard {

/// What Slurm's file does not say. What is 0 or empty comes from the machine that it is like.
struct SlurmLinks {
  std::int32_t per_node = 0;  ///< devices
  std::int32_t links = 0;     ///< of a node
  std::optional<BytesPerSecond> bandwidth = {};
  std::optional<double> oversubscription = {};
};

struct SlurmTopology {
  Topology topology;
  std::vector<std::string> notes;
};

/// `like` gives the devices and the first tier; messages call it `like_name`.
[[nodiscard]] SlurmTopology slurm_topology(SwitchTree tree, Topology like,
                                           const std::string& like_name, const SlurmLinks& given);

}  // namespace switchyard
