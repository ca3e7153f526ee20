#include "formats/slurm.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <unordered_map>

#include "core/error.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "formats/slurm_entries.h"
#include "formats/text_table.h"
#include "topology/topology.h"

namespace switchyard {
namespace {

constexpr std::size_t kMostNames = kMaxDevices;
constexpr std::size_t kLongestName = 255;

/// "0-3,12". A range keeps the digits of its first number, as in 08-11.
std::vector<std::string> expand_ranges(std::string_view list, const std::string& where) {
  std::vector<std::string> numbers;
  for (const std::string_view range : Cells(list, ',').text) {
    const std::string_view low = range.substr(0, range.find('-'));
    const auto value = [&](std::string_view digits) {
      std::uint32_t n = 0;
      const auto [end, error] = std::from_chars(digits.begin(), digits.end(), n);
      if (error != std::errc{} || end != digits.end() || digits.size() > 20)
        refuse("{}: \"{}\" is not a range such as 1-4", where, range.substr(0, 40));
      return std::int64_t{n};
    };
    const std::int64_t first = value(low);
    const std::int64_t last = low == range ? first : value(range.substr(low.size() + 1));
    if (last < first || numbers.size() + (last - first) >= kMostNames)
      refuse("{}: the range {} runs backward, or past {} names", where, range, kMostNames);
    for (std::int64_t n = first; n <= last; ++n)
      numbers.push_back(fmt::format("{:0{}}", n, low.size()));
  }
  if (numbers.empty()) refuse("{}: has empty brackets", where);
  return numbers;
}

struct SlurmSwitch {
  std::string where;
  std::vector<std::string> children;
  std::vector<std::int32_t> nodes;  ///< below it, in ascending order
  int level = 0;                    ///< as scontrol counts, from the leaves
  int height = -1;                  ///< 0 while its children are being visited
};

class SlurmFile {
 public:
  SlurmFile(const std::filesystem::path& file, const SlurmChoice& choice)
      : origin_(file.string()), only_(choice.nodes.begin(), choice.nodes.end()) {
    notes =
        for_each_slurm_entry(file, choice.topology, [&](const SlurmEntry& entry) { add(entry); });
    if (numbers_.empty()) {
      refuse("{}: has no nodes{}; it needs lines like SwitchName=s0 Nodes=gpu[0-15]", origin_,
             only_.empty() ? "" : " that --nodes names");
    }
    for (auto& [name, entry] : switches_) resolve(entry, 1);
    if (!bare_.empty())
      notes.push_back("left out, since they list no nodes: " + joined(bare_, ", ").substr(0, 200));
  }

  std::vector<std::string> notes;

  [[nodiscard]] bool has_blocks() const { return blocks_; }
  [[nodiscard]] std::int32_t nodes() const { return static_cast<std::int32_t>(numbers_.size()); }

  /// For each height, each node's unit there, as the name of a switch.
  [[nodiscard]] std::vector<std::vector<std::string_view>> levels() const {
    std::vector<std::vector<std::string_view>> all;
    std::vector<std::string_view> unit(nodes());
    for (int height = 1; height <= tallest_; ++height) {
      for (const auto& [name, entry] : switches_) {
        if (entry.height == height) join(name, entry, unit);
      }
      all.push_back(unit);
    }
    if (blocks_) all.emplace_back(nodes(), "all blocks");
    if (const std::set tops(all.back().begin(), all.back().end()); tops.size() > 1) {
      refuse("{}: no switch joins {} and {}; choose the nodes of one fabric with --nodes", origin_,
             *tops.begin(), *tops.rbegin());
    }
    return all;
  }

 private:
  void add(const SlurmEntry& given) {
    const std::string& where = given.where;
    check_interrupt();
    if (given.name.empty()) refuse("{}: has no SwitchName or BlockName", where);
    if (!switches_.empty() && blocks_ != given.is_block)
      refuse("{}: has both switches and blocks, where a topology is of one kind", where);
    blocks_ = given.is_block;
    if (given.nodes.empty() && given.switches.empty()) bare_.push_back(given.name);
    SlurmSwitch entry{where, charged(expand_hosts(given.switches, where)), {}, given.level};
    for (const std::string& node : charged(expand_hosts(given.nodes, where))) {
      if (only_.empty() || only_.contains(node))
        entry.nodes.push_back(numbers_.try_emplace(node, nodes()).first->second);
    }
    if (switches_.size() == kMostNames)
      refuse("{}: has more than the limit of {} switches", origin_, kMostNames);
    if (const auto [other, added] = switches_.emplace(given.name, std::move(entry)); !added)
      refuse("{}: {} is defined twice; see also {}", where, given.name, other->second.where);
  }

  template <class List>
  List charged(List list) {
    entries_ += list.size();
    if (entries_ > 8 * kMostNames)
      refuse("{}: lists more than the limit of {} nodes under its switches", origin_,
             8 * kMostNames);
    return list;
  }

  void resolve(SlurmSwitch& entry, std::size_t depth) {
    if (entry.height > 0) return;
    if (entry.height == 0 || depth >= kMaxTiers)
      refuse("{}: this switch is below itself, or below {} others", entry.where, kMaxTiers - 1);
    entry.height = 0;
    int height = entry.level + 1;
    for (const std::string& name : entry.children) {
      const auto child = switches_.find(name);
      if (child == switches_.end()) refuse("{}: the switch {} is not defined", entry.where, name);
      resolve(child->second, depth + 1);
      height = std::max(height, child->second.height + 1);
      std::ranges::copy(charged(std::span(child->second.nodes)), std::back_inserter(entry.nodes));
    }
    std::ranges::sort(entry.nodes);
    entry.nodes.erase(std::unique(entry.nodes.begin(), entry.nodes.end()), entry.nodes.end());
    tallest_ = std::max(tallest_, entry.height = height);
  }

  void join(const std::string& name, const SlurmSwitch& entry,
            std::vector<std::string_view>& unit) const {
    for (const std::int32_t node : entry.nodes) {
      if (const std::string_view other = unit[node]; !other.empty() && other != name) {
        const std::vector<std::int32_t>& theirs = switches_.find(other)->second.nodes;
        if (std::ranges::includes(theirs, entry.nodes)) return;
        if (!std::ranges::includes(entry.nodes, theirs)) {
          refuse("{}: {} shares only some of its nodes with {}, so they are not a tree",
                 entry.where, name, other);
        }
        for (const std::int32_t below : theirs) unit[below] = name;
      }
      unit[node] = name;
    }
  }

  std::string origin_;
  std::set<std::string> only_;
  std::vector<std::string> bare_;  ///< switches with nothing below them
  std::unordered_map<std::string, std::int32_t> numbers_;
  std::map<std::string, SlurmSwitch, std::less<>> switches_;
  std::size_t entries_ = 0;
  int tallest_ = 0;
  bool blocks_ = false;
};

}  // namespace

std::vector<std::string> expand_hosts(std::string_view list, const std::string& where) {
  std::vector<std::string> all;
  std::vector<std::string> names(1);  // those of the current item, so far
  for (std::size_t at = 0; at <= list.size();) {
    if (at == list.size() || list[at] == ',') {
      if (!names[0].empty()) std::ranges::move(names, std::back_inserter(all));
      names.assign(1, "");
      ++at;
      continue;
    }
    const bool bracket = list[at] == '[';
    const std::size_t end = bracket ? list.find(']', at) : list.find_first_of("[],", at);
    if (bracket ? end == std::string_view::npos : end == at)
      refuse("{}: the brackets of \"{}\" do not match", where, list.substr(0, 80));
    const std::vector<std::string> tails =
        bracket ? expand_ranges(list.substr(at + 1, end - at - 1), where)
                : std::vector{std::string(list.substr(at, end - at))};
    if (all.size() + names.size() * tails.size() > kMostNames ||
        names.back().size() + tails.back().size() > kLongestName)
      refuse("{}: has more than {} names, or one above {} letters", where, kMostNames,
             kLongestName);
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& tail : tails) longer.push_back(name + tail);
    }
    names = std::move(longer);
    at = bracket ? end + 1 : std::min(end, list.size());
  }
  return all;
}

SwitchTree read_slurm(const std::filesystem::path& file, const SlurmChoice& choice) {
  const SlurmFile slurm(file, choice);
  SwitchTree tree{{}, slurm.nodes(), slurm.has_blocks(), slurm.notes};
  std::vector<std::int32_t> members(slurm.nodes());  // a node of each
  for (std::int32_t node = 0; node < slurm.nodes(); ++node) members[node] = node;
  for (const std::vector<std::string_view>& unit : slurm.levels()) {
    std::map<std::string_view, std::vector<std::int32_t>> children;
    for (const std::int32_t node : members) children[unit[node]].push_back(node);
    std::vector<std::pair<std::size_t, std::string_view>> sizes;
    sizes.reserve(children.size());
    for (const auto& [name, own] : children) sizes.emplace_back(own.size(), name);
    std::ranges::sort(sizes, std::greater());
    if (!choice.trim && sizes.front().first != sizes.back().first) {
      refuse(
          "{}: {} has {} below it, and {} has {}, but a tier's units are alike; add --trim for the "
          "largest even part, or choose with --nodes",
          file.string(), sizes.front().second, sizes.front().first, sizes.back().second,
          sizes.back().first);
    }
    std::size_t kept = 1;
    for (std::size_t n = 2; n <= sizes.size(); ++n) {
      if (n * sizes[n - 1].first > kept * sizes[kept - 1].first) kept = n;
    }
    members.resize(kept);
    for (std::size_t i = 0; i < kept; ++i) members[i] = children[sizes[i].second].front();
    if (sizes[kept - 1].first > 1) tree.sizes.push_back(std::int32_t(sizes[kept - 1].first));
  }
  return tree;
}

}  // namespace switchyard
