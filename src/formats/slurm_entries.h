#pragma once

// The switches or blocks of topology.conf, of topology.yaml, or of `scontrol show topology`.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace switchyard {

struct SlurmEntry {
  std::string where;
  std::string name = {};
  std::string nodes = {}, switches = {};  ///< as Slurm's lists of hosts
  int level = 0;                          ///< only scontrol says it
  bool is_block = false;
};

/// `topology` names one of topology.yaml's, or is empty. Returns notes.
[[nodiscard]] std::vector<std::string> for_each_slurm_entry(
    const std::filesystem::path& file, const std::string& topology,
    const std::function<void(const SlurmEntry&)>& visit);

}  // namespace switchyard
