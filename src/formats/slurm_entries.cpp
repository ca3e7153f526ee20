#include "formats/slurm_entries.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "formats/text_table.h"
#include "topology/topology.h"

namespace switchyard {
namespace {

using VisitEntry = std::function<void(const SlurmEntry&)>;

constexpr const char* kLargerBlocks =
    "Slurm's larger block sizes guide its scheduler and name no links, so they make no tier";

/// The pairs of a line. There may be spaces round the sign, and a value may be missing.
std::vector<std::pair<std::string, std::string>> pairs_of(std::string_view line,
                                                          const std::string& where) {
  std::string spaced;
  for (const char c : line) spaced += c == '=' ? std::string(" = ") : std::string(1, c);
  const std::vector<std::string_view> words = Cells(spaced, ' ').text;
  const auto is_sign = [&](std::size_t i) { return i < words.size() && words[i] == "="; };
  std::vector<std::pair<std::string, std::string>> pairs;
  for (std::size_t i = 0; i < words.size();) {
    if (!is_sign(i + 1)) refuse("{}: \"{}\" is not KEY=VALUE", where, words[i].substr(0, 40));
    const bool has_value = i + 2 < words.size() && !is_sign(i + 3);
    pairs.emplace_back(words[i].substr(0, 40),
                       has_value && words[i + 2] != "(null)" ? words[i + 2] : "");
    i += has_value ? 3 : 2;
  }
  return pairs;
}

/// Returns whether the line is about blocks of blocks.
bool read_slurm_line(std::string_view line, const std::string& where, const VisitEntry& visit) {
  static const std::vector<std::string> kKeys = {
      "SwitchName", "BlockName",  "Nodes",     "Switches",        "LinkSpeed", "BlockSizes",
      "Level",      "BlockIndex", "BlockSize", "AggregatedBlock", "RingName"};
  SlurmEntry entry{where};
  bool larger = false;
  for (const auto& [typed, value] : pairs_of(line, where)) {
    const std::string& key = kKeys[find_name(typed, kKeys, where, "key")];
    if (key == "AggregatedBlock") return true;
    if (key == "RingName") refuse("{}: is a ring; only trees and blocks are read", where);
    if (key.ends_with("Name")) entry.name = value;
    entry.is_block = entry.is_block || key == "BlockName";
    if (key == "Nodes") entry.nodes = value;
    if (key == "Switches") entry.switches = value;
    if (key == "BlockSizes") larger = value.find(',') != std::string::npos;
    if (key != "Level") continue;
    const double level = Cells(value, ' ').number(0).value_or(-1);
    if (level < 0 || level + 1 >= kMaxTiers)
      refuse("{}: Level must be from 0 to {}", where, kMaxTiers - 2);
    entry.level = static_cast<int>(level);
  }
  if (!entry.name.empty() || !entry.nodes.empty() || !entry.switches.empty()) visit(entry);
  return larger;
}

std::vector<std::string> read_slurm_lines(const std::filesystem::path& file,
                                          const VisitEntry& visit) {
  std::string pending;
  bool larger = false;
  for_each_line(file, [&](std::string_view line, std::int64_t number) {
    const std::string where = fmt::format("{}:{}", file.string(), number);
    pending += trimmed(line.substr(0, line.find('#')));
    if (pending.size() > kLineLimit)
      refuse("{}: continues a line past the limit of {} MiB", where, kLineLimit >> 20);
    if (pending.ends_with('\\')) return pending.pop_back();
    const std::string whole = std::exchange(pending, {});
    // What is copied from a terminal has the command above it, and a prompt below.
    const bool prompt = whole.ends_with('$') || whole.find("scontrol ") != std::string::npos;
    if (!prompt) larger = read_slurm_line(whole, where, visit) || larger;
  });
  if (!pending.empty())
    refuse("{}: ends in a line that is continued; is it cut off?", file.string());
  return larger ? std::vector<std::string>{kLargerBlocks} : std::vector<std::string>();
}

class SlurmYaml {
 public:
  explicit SlurmYaml(const std::filesystem::path& file) : origin_(file.string()) {
    const YAML::Node root = YAML::Load(read_text(file, kYamlLimit));
    if (root.IsMap()) topologies_.push_back(root);
    for (std::size_t i = 0; root.IsSequence() && i < root.size(); ++i)
      topologies_.push_back(root[i]);
    if (topologies_.empty()) refuse("{}: lists no topology", origin_);
    for (const YAML::Node& one : topologies_) {
      if (!one.IsMap() || !one["topology"])
        refuse("{}: needs a name, as in \"- topology: fabric\"", place_of(one));
      names_.push_back(text_of(one["topology"]));
    }
  }

  [[nodiscard]] std::vector<std::string> read(const std::string& wanted,
                                              const VisitEntry& visit) const {
    const std::size_t chosen =
        wanted.empty() ? usual() : find_name(wanted, names_, "--topology", "topology");
    const YAML::Node& topology = topologies_[chosen];
    std::vector<std::string> notes;
    const std::string others = fmt::format("--topology chooses among {}", joined(names_, ", "));
    if (wanted.empty() && names_.size() > 1)
      notes.push_back(fmt::format("read {}, the cluster's default; {}", names_[chosen], others));

    const bool blocks = topology["block"].IsDefined();
    if (!blocks && !topology["tree"]) {
      refuse("{}: the topology {} has no \"tree\" or \"block\", and only those are read{}",
             place_of(topology), names_[chosen], names_.size() > 1 ? "; " + others : "");
    }
    const YAML::Node kind = topology[blocks ? "block" : "tree"];
    const char* const key = blocks ? "blocks" : "switches";
    if (!kind.IsMap() || !kind[key] || !kind[key].IsSequence())
      refuse("{}: needs a list \"{}\"", place_of(topology), key);
    for (const YAML::Node& item : kind[key]) visit(entry_of(item, blocks));
    if (kind["block_sizes"] && kind["block_sizes"].size() > 1) notes.emplace_back(kLargerBlocks);
    return notes;
  }

 private:
  [[nodiscard]] std::string place_of(const YAML::Node& node) const {
    return fmt::format("{}:{}", origin_, node.Mark().line + 1);
  }

  /// A list of hosts may be one of YAML's too.
  [[nodiscard]] std::string text_of(const YAML::Node& node) const {
    if (node.IsNull() || node.IsScalar()) return node.Scalar();
    std::string list;
    for (std::size_t i = 0; i < node.size(); ++i) {
      if (!node.IsSequence() || !node[i].IsScalar() || list.size() > kLineLimit)
        refuse("{}: must be names, such as gpu[01-16]", place_of(node));
      list += node[i].Scalar() + ',';
    }
    return list;
  }

  /// Slurm takes the first that is marked as the default.
  [[nodiscard]] std::size_t usual() const {
    for (std::size_t i = 0; i < topologies_.size(); ++i) {
      const YAML::Node marked = topologies_[i]["cluster_default"];
      if (marked && marked.as<bool>(false)) return i;
    }
    if (names_.size() == 1) return 0;
    refuse("{}: has no cluster_default; choose one of {} with --topology NAME", origin_,
           joined(names_, ", "));
  }

  [[nodiscard]] SlurmEntry entry_of(const YAML::Node& item, bool is_block) const {
    const std::vector<std::string> keys =
        is_block ? std::vector<std::string>{"block", "nodes"}
                 : std::vector<std::string>{"switch", "nodes", "children"};
    SlurmEntry entry{.where = place_of(item), .is_block = is_block};
    for (auto pair = item.begin(); item.IsMap() && pair != item.end(); ++pair) {
      const YAML::Node name = pair->first;
      const std::size_t key = find_name(name.Scalar().substr(0, 40), keys, place_of(name), "key");
      *std::array{&entry.name, &entry.nodes, &entry.switches}.at(key) = text_of(pair->second);
    }
    if (entry.name.empty()) refuse("{}: needs a name, as in \"- {}: a\"", entry.where, keys[0]);
    std::erase(entry.nodes, ' ');
    std::erase(entry.switches, ' ');
    return entry;
  }

  std::string origin_;
  std::vector<YAML::Node> topologies_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<std::string> for_each_slurm_entry(const std::filesystem::path& file,
                                              const std::string& topology,
                                              const VisitEntry& visit) {
  const std::vector<std::string> lines = first_lines(file);
  const auto has = [&](char mark) {
    return std::ranges::any_of(
        lines, [&](const std::string& line) { return line.find(mark) < line.find('#'); });
  };
  if (has('=') || !has(':')) {
    if (!topology.empty()) refuse("{}: has one topology; leave out --topology", file.string());
    return read_slurm_lines(file, visit);
  }
  try {
    return SlurmYaml(file).read(topology, visit);
  } catch (const YAML::Exception& error) {
    refuse("{}:{}: is not YAML: {}", file.string(), error.mark.line + 1, error.msg);
  }
}

}  // namespace switchyard
