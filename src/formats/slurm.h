#pragma once

// Slurm's description of a cluster, for the plugins topology/tree and topology/block.

#include <filesystem>
#include <string>
#include <vector>

namespace switchyard {

/// The names that "tux[0-3,12],gpu[01-02]x[1-2]" stands for. `where` begins a message.
[[nodiscard]] std::vector<std::string> expand_hosts(std::string_view list,
                                                    const std::string& where);

/// A tree whose switches at one height all have equally many children.
struct SwitchTree {
  std::vector<std::int32_t> sizes;  ///< children at each height, from the leaves up
  std::int64_t listed = 0;          ///< nodes in the file, of those that were asked for
  bool blocks = false;
  std::vector<std::string> notes = {};
};

/// Which part of a file to read.
struct SlurmChoice {
  std::string topology = {};            ///< of topology.yaml; empty for the default
  std::vector<std::string> nodes = {};  ///< if there are any, other nodes are left out
  bool trim =
      false;  ///< cut an uneven tree to the even one with most nodes, instead of refusing it
};

/// Switches over the same nodes count as one.
[[nodiscard]] SwitchTree read_slurm(const std::filesystem::path& file, const SlurmChoice& choice);

}  // namespace switchyard
