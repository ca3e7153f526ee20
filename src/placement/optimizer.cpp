#include "placement/optimizer.h"

#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "placement/exhaustive.h"
#include "placement/hedge.h"

namespace switchyard {
namespace {

constexpr double kCloseToBound = 1.00001;
constexpr double kNotWorthMoving = 1.01;
constexpr double kGainGivenUp = 0.4;
constexpr std::size_t kMostSplits = 3000;

/// The expert groups of one island, in ascending order, and those of all islands.
using Groups = std::vector<std::int32_t>;
using GroupsByNode = std::vector<Groups>;

Balanced balance(std::span<const double> loads, Shelves shelves, bool fill) {
  const double bound = least_busiest(loads, shelves);
  Packing packing(loads, shelves);
  packing.improve(bound * kCloseToBound);
  SlotTable table = packing.table();
  // Filled slots come first, so that one stays empty only if that is better.
  const bool proved =
      search_all(loads, shelves, true, table) && (fill || search_all(loads, shelves, false, table));
  return {table, proved ? busiest_load(table, loads) : bound};
}

/// The experts that are new to their device.
std::int64_t arrivals(const SlotTable& before, const SlotTable& after) {
  std::int64_t count = 0;
  for (std::int32_t device = 0; device < after.devices; ++device) {
    count += std::ranges::count_if(after.on(device), [&](ExpertId expert) {
      return expert != ExpertId::none && std::ranges::count(before.on(device), expert) == 0;
    });
  }
  return count;
}

/// Once the groups are split over the islands, each is a problem of its own.
class Islands {
 public:
  Islands(std::span<const double> loads, const SlotRule& rule)
      : loads_(loads),
        count_(rule.islands),
        groups_(rule.islands == 1 ? 1 : rule.expert_groups),
        ep_size_(static_cast<std::int32_t>(loads.size()) / groups_),
        shelves_{rule.shelves.devices / count_, rule.shelves.slots, rule.shelves.replicas} {}

  [[nodiscard]] Shelves shelves() const { return shelves_; }

  [[nodiscard]] std::vector<double> loads_of(const Groups& groups) const {
    std::vector<double> own;
    for (const std::int32_t group : groups)
      std::ranges::copy(loads_.subspan(group * ep_size_, ep_size_), std::back_inserter(own));
    return own;
  }

  /// Packs the groups as if they were experts.
  [[nodiscard]] GroupsByNode even_split(bool improved) const {
    std::vector<double> sums(groups_);
    for (std::size_t e = 0; e < loads_.size(); ++e) sums[e / ep_size_] += loads_[e];
    Packing packing(sums, {count_, groups_ / count_, false});
    if (improved) packing.improve(0);
    const SlotTable table = packing.table();
    GroupsByNode split(count_);
    for (std::int32_t slot = 0; slot < groups_; ++slot)
      split[slot / table.slots()].push_back(index(table.experts[slot]));
    for (Groups& groups : split) std::ranges::sort(groups);
    return split;
  }

  /// None if there are too many.
  [[nodiscard]] std::vector<GroupsByNode> all_splits() const {
    std::vector<GroupsByNode> splits{GroupsByNode(count_)};
    for (std::int32_t group = 0; group < groups_ && splits.size() <= kMostSplits; ++group) {
      std::vector<GroupsByNode> longer;
      for (const GroupsByNode& split : splits) {
        for (std::int32_t i = 0; i < count_ && (i == 0 || !split[i - 1].empty()); ++i) {
          if (std::ssize(split[i]) < groups_ / count_)
            longer.emplace_back(split)[i].push_back(group);
        }
      }
      splits = std::move(longer);
    }
    return splits.size() <= kMostSplits ? splits : std::vector<GroupsByNode>();
  }

  /// None if the table does not keep the groups apart.
  [[nodiscard]] std::optional<GroupsByNode> split_of(const SlotTable& table) const {
    GroupsByNode split;
    for (std::int32_t i = 0; i < count_; ++i) {
      std::set<std::int32_t> groups;
      for (const ExpertId expert : slots_of(table, i)) {
        if (expert != ExpertId::none) groups.insert(index(expert) / ep_size_);
      }
      if (std::ssize(groups) != groups_ / count_) return std::nullopt;
      split.emplace_back(groups.begin(), groups.end());
    }
    return split;
  }

  /// One island of a table, with its experts numbered as in `loads_of`.
  [[nodiscard]] SlotTable part(const SlotTable& table, const GroupsByNode& split,
                               std::int32_t i) const {
    SlotTable own{shelves_.devices, {}};
    for (const ExpertId expert : slots_of(table, i)) {
      const auto place = std::ranges::find(split[i], index(expert) / ep_size_) - split[i].begin();
      own.experts.push_back(expert == ExpertId::none
                                ? expert
                                : ExpertId(place * ep_size_ + index(expert) % ep_size_));
    }
    return own;
  }

  /// The other way: table_of(i) is island i's.
  template <class TableOf>
  [[nodiscard]] SlotTable join(const GroupsByNode& split, const TableOf& table_of) const {
    SlotTable all{shelves_.devices * count_, {}};
    for (std::int32_t i = 0; i < count_; ++i) {
      const SlotTable own = table_of(i);
      for (const ExpertId expert : own.experts) {
        all.experts.push_back(expert == ExpertId::none
                                  ? expert
                                  : ExpertId{split[i][index(expert) / ep_size_] * ep_size_ +
                                             index(expert) % ep_size_});
      }
    }
    return all;
  }

 private:
  [[nodiscard]] std::span<const ExpertId> slots_of(const SlotTable& table, std::int32_t i) const {
    const std::size_t each = table.experts.size() / count_;
    return std::span(table.experts).subspan(i * each, each);
  }

  std::span<const double> loads_;
  std::int32_t count_, groups_, ep_size_;
  Shelves shelves_;
};

}  // namespace

SlotTable place_greedy(std::span<const double> loads, const SlotRule& rule) {
  const Islands islands(loads, rule);
  const GroupsByNode split = islands.even_split(false);
  return islands.join(split, [&](std::int32_t i) {
    return Packing(islands.loads_of(split[i]), islands.shelves()).table();
  });
}

namespace {

Balanced place_for_even_shares(std::span<const double> loads, const SlotRule& rule) {
  const Islands islands(loads, rule);
  std::map<Groups, Balanced> known;  // the table is empty while there is only a bound
  const auto bound_of = [&](const GroupsByNode& split) {
    double bound = 0;
    for (const Groups& groups : split) {
      const auto [entry, fresh] = known.try_emplace(groups);
      if (fresh) entry->second.bound = least_busiest(islands.loads_of(groups), islands.shelves());
      bound = std::max(bound, entry->second.bound);
    }
    return bound;
  };
  SlotTable best = place_greedy(loads, rule);
  std::size_t solved = 0;
  const auto attempt = [&](const GroupsByNode& split) {
    const SlotTable table = islands.join(split, [&](std::int32_t i) {
      Balanced& own = known[split[i]];
      if (own.table.experts.empty()) {
        own = balance(islands.loads_of(split[i]), islands.shelves(), rule.fill);
        solved += own.table.experts.size();
      }
      return own.table;
    });
    if (busiest_load(table, loads) <= busiest_load(best, loads)) best = table;
  };

  std::vector<GroupsByNode> splits = islands.all_splits();
  if (splits.empty()) {
    attempt(islands.even_split(true));
    return {best, least_busiest(loads, rule.shelves)};
  }
  // The most promising split first. Small islands are quick, so more of those are tried.
  std::ranges::stable_sort(splits, {}, bound_of);
  const std::size_t most = best.experts.size() <= 48 ? 600 : best.experts.size() + 1;
  for (const GroupsByNode& split : splits) {
    if (solved < most && (solved == 0 || bound_of(split) < busiest_load(best, loads)))
      attempt(split);
  }
  return {best, bound_of(std::ranges::min(splits, {}, bound_of))};
}

}  // namespace

Balanced place_balanced(std::span<const double> loads, const SlotRule& rule) {
  Balanced even = place_for_even_shares(loads, rule);
  if (rule.replica.is_even() || rule.shelves.spare(static_cast<std::int32_t>(loads.size())) == 0)
    return even;
  // Uneven shares can beat a bound that holds for even ones, but not the mean.
  return {hedge(std::array{even.table, place_greedy(loads, rule)}, loads, {}, rule,
                kCloseToBound * busiest_load(even.table, loads)),
          std::accumulate(loads.begin(), loads.end(), 0.0) / rule.shelves.devices};
}

SlotTable place_for_drift(std::span<const double> loads, const SlotRule& rule, const Drift& drift) {
  return place_for_drift(loads, rule, drift, place_balanced(loads, rule).table);
}

SlotTable place_for_drift(std::span<const double> loads, const SlotRule& rule, const Drift& drift,
                          SlotTable table) {
  if (drift.expected.empty()) return table;
  const double least = busiest_load(table, loads, rule.replica);
  const double gained = busiest_load(place_greedy(loads, rule), loads) - least;
  // Only evident drift is worth a proved optimum.
  const double slack =
      (std::ssize(table.experts) > kMostSlots ? kGainGivenUp * std::max(0.0, gained) : 0) +
      std::sqrt(drift.evident / table.devices);
  // An exact balance is bought with replicas for lesser experts, which the hot ones need under
  // drift.
  const Islands islands(loads, rule);
  const GroupsByNode split = islands.split_of(table).value_or(islands.even_split(true));
  const SlotTable start = islands.join(split, [&](std::int32_t i) {
    return Packing(islands.loads_of(split[i]), islands.shelves()).table();
  });
  return hedge(std::array{start, table}, loads, drift, rule, least + slack);
}

SlotTable place_again(std::span<const double> loads, const SlotRule& rule,
                      const SlotTable& earlier) {
  SlotTable fresh = place_balanced(loads, rule).table;
  const double target = kNotWorthMoving * busiest_load(fresh, loads, rule.replica);
  const Islands islands(loads, rule);
  const std::optional<GroupsByNode> split = islands.split_of(earlier);
  if (!split) return fresh;
  if (busiest_load(earlier, loads, rule.replica) <= target) return earlier;
  SlotTable best = std::move(fresh);
  for (const bool recount : {false, true}) {
    const SlotTable mended = islands.join(*split, [&](std::int32_t i) {
      const std::vector<double> own = islands.loads_of((*split)[i]);
      Packing packing(own, islands.shelves(), islands.part(earlier, *split, i), recount);
      packing.improve(target, true);
      return packing.table();
    });
    if (busiest_load(mended, loads, rule.replica) <= target &&
        arrivals(earlier, mended) < arrivals(earlier, best))
      best = mended;
  }
  return best;
}

}  // namespace switchyard
