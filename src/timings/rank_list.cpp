#include "timings/rank_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/text.h"

namespace switchyard {
namespace {

/// The word so many places after `key`, or none.
std::string word_after(const Cells& words, std::string_view key, std::ptrdiff_t places = 1) {
  const auto found = std::ranges::find(words.text, key);
  return std::string(words.text.end() - found > places ? found[places] : "");
}

/// A group's ranks on each of its hosts, the fullest first.
std::vector<std::int32_t> fullest_first(const std::map<std::string, std::int32_t>& hosts) {
  std::vector<std::int32_t> counts;
  counts.reserve(hosts.size());
  for (const auto& [host, count] : hosts) counts.push_back(count);
  std::ranges::sort(counts, std::greater());
  return counts;
}

}  // namespace

std::optional<std::int32_t> RankList::rank_in(const Cells& words) {
  const double rank = words.number(1).value_or(-1);
  if (rank < 0 || rank >= kMaxDevices || words.text[0] != "Rank" || word_after(words, "on").empty())
    return std::nullopt;
  return static_cast<std::int32_t>(rank);
}

void RankList::add(const Cells& words) {
  const std::string bus = word_after(words, "device", 2);
  // A line that another one broke into counts as lost.
  if (std::ranges::count(words.text, "device") > 0 ? word_after(words, "on", 2) != "device"
                                                   : !word_after(words, "on", 2).empty())
    return;
  ranks_[rank_in(words).value_or(0)] = {
      word_after(words, "Group"), word_after(words, "on"),
      word_after(words, "device") + (bus.starts_with('[') ? " " + bus : "")};
}

std::int32_t RankList::group_size() const {
  return static_cast<std::int32_t>(std::ranges::count_if(ranks_, [&](const auto& entry) {
    return entry.second.group == ranks_.begin()->second.group;
  }));
}

HostLayout RankList::layout(std::int32_t ranks) const {
  if (ranks_.empty()) return {};
  if (group_size() == ranks) return complete_layout();
  if (const std::int32_t each = block_size(ranks); each > 0) return {.ranks = each};
  return {.doubt = fmt::format("its rows are of {}, but its header lists {} in that group",
                               counted(ranks, "rank"), group_size())};
}

HostLayout RankList::complete_layout() const {
  std::map<std::string, std::map<std::string, std::int32_t>> groups;
  std::map<std::string, std::int32_t> on_host;
  std::set<std::pair<std::string, std::string>> taken;
  std::set<std::string> devices;
  HostLayout found;
  bool all_differ = true;
  for (const auto& [number, rank] : ranks_) {
    ++groups[rank.group][rank.host];
    found.all_ranks = std::max(found.all_ranks, ++on_host[rank.host]);
    if (rank.device.empty()) continue;
    if (!taken.emplace(rank.host, rank.device).second && found.doubt.empty()) {
      found.doubt = fmt::format(
          "rank {} has the device {} of the host {}, as an earlier rank has, so several nodes may "
          "have that name",
          number, rank.device.substr(0, 40), rank.host.substr(0, 80));
    }
    all_differ = all_differ && devices.insert(rank.device).second;
    found.distinct_devices += all_differ ? 1 : 0;
  }
  const std::vector<std::int32_t> counts = fullest_first(groups.at(ranks_.begin()->second.group));
  found.ranks = counts.front();
  if (!found.doubt.empty()) return found;
  // Only the last node may be partly filled.
  if (counts.size() > 2 && counts.end()[-2] != counts.front())
    found.doubt = fmt::format("its hosts have from {} to {} ranks", counts.back(), counts.front());
  for (const auto& [name, hosts] : groups) {
    if (fullest_first(hosts) != counts)
      found.doubt = "its groups are not all spread over the hosts in the same way";
  }
  return found;
}

/// Where lines are lost: the only number of consecutive ranks a host that fits the rest, or 0.
std::int32_t RankList::block_size(std::int32_t ranks) const {
  if (ranks_.rbegin()->first >= ranks || group_size() != std::ssize(ranks_)) return 0;
  std::int32_t found = 0;
  for (std::int32_t each = 1; each <= ranks; ++each) {
    if (ranks % each != 0) continue;
    std::map<std::int32_t, std::string> host_of;
    std::map<std::string, std::int32_t> block_of;
    std::set<std::pair<std::string, std::string>> taken;
    const bool fits = std::ranges::all_of(ranks_, [&](const auto& entry) {
      const auto& [number, rank] = entry;
      return host_of.try_emplace(number / each, rank.host).first->second == rank.host &&
             block_of.try_emplace(rank.host, number / each).first->second == number / each &&
             (rank.device.empty() || taken.emplace(rank.host, rank.device).second);
    });
    if (fits && found > 0) return 0;
    if (fits) found = each;
  }
  return found;
}

}  // namespace switchyard
