// A device's later load X is normal. For any level τ, the busiest is expected to have at most
// τ + Σ E[max(X − τ, 0)] (Lai and Robbins, 1976), and the search lowers that. So a device whose
// experts are hot, or rise and fall together, gets less, or gets others.

#include "placement/hedge.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/random.h"

namespace switchyard {
namespace {

// In each round.
constexpr std::int64_t kTriesASlot = 30, kMostTries = 200'000;
constexpr double kMostClimb = 0.001;

/// E[max(X, 0)] for a normal X. The tail is a fit, good to a few percent up to three deviations, in
/// arithmetic that is bitwise the same everywhere.
double expected_excess(double mean, double deviation) {
  if (deviation <= 0) return std::max(mean, 0.0);
  const double z = std::min(std::abs(mean) / deviation, 8.0);
  double tail = 1 - z * (1.2533 + 0.32 * z) / 256;
  for (int i = 0; i < 8; ++i) tail *= tail;
  return std::max(mean, 0.0) + 0.3989 * deviation * tail;
}

/// SGLang's releases differ only for an expert whose replicas are all in one node. Where replicas
/// can go to several nodes, a table is held to both rules.
std::optional<ReplicaRule> second_rule(const SlotRule& rule) {
  if (rule.replica.first != ReplicaRule::First::of_some ||
      rule.shelves.devices / rule.islands <= rule.replica.units.back())
    return std::nullopt;
  return earlier_sglang_rule(rule.replica.units.back());
}

class Hedge {
 public:
  Hedge(const SlotTable& table, std::span<const double> loads, const Drift& drift,
        const ReplicaRule& rule, std::optional<ReplicaRule> second = {})
      : table_(table),
        loads_(loads),
        drift_(drift),
        rule_(rule),
        second_(std::move(second)),
        windows_(drift.together.size() / loads.size()),
        mean_(std::accumulate(loads.begin(), loads.end(), 0.0) / table.devices),
        replicas_(table.replicas(loads.size())),
        sums_(table.devices * (kSums + windows_)),
        costs_(table.devices) {
    for (std::int32_t e = 0; e < std::ssize(loads); ++e) deal(ExpertId{e}, 1);
    const auto& own = drift.variance;
    const auto& shared = drift.together;
    const double variance = std::accumulate(own.begin(), own.end(), 0.0) +
                            std::inner_product(shared.begin(), shared.end(), shared.begin(), 0.0);
    deviation_ = std::sqrt(variance / table.devices);
  }

  [[nodiscard]] const SlotTable& table() const { return table_; }
  [[nodiscard]] double busiest() const {
    return std::max(busiest_load(table_, loads_, rule_),
                    second_ ? busiest_load(table_, loads_, *second_) : 0);
  }
  /// Of a usual device's load.
  [[nodiscard]] double deviation() const { return deviation_; }

  /// Also moves τ to where the bound is tightest.
  double expected_busiest() {
    const auto bound = [&](double level) {
      level_ = level;
      for (std::int32_t device = 0; device < table_.devices; ++device) level += excess(device);
      return level;
    };
    double low = mean_ - deviation_;
    double high = mean_ * table_.devices + 4 * deviation_;
    for (int i = 0; i < 200 && high - low > 1e-3 * deviation_; ++i) {
      const double third = (high - low) / 3;
      if (bound(low + third) < bound(high - third)) {
        high -= third;
      } else {
        low += third;
      }
    }
    return bound(low);
  }

  /// Load above `aim` costs its square, in units of `tolerance`.
  void search(std::int32_t islands, double aim, double tolerance, std::int64_t tries,
              RandomStream& stream) {
    aim_ = aim;
    tolerance_ = tolerance;
    for (std::int32_t device = 0; device < table_.devices; ++device) costs_[device] = cost(device);
    const std::size_t island = table_.experts.size() / islands;
    // A replica that one rule leaves idle must move. It would sooner go to a lesser expert.
    const bool recounts = !second_ || deviation_ == 0;
    for (std::int64_t i = 0; i < tries; ++i) {
      const std::size_t a = stream.below(table_.experts.size());
      const std::size_t b = a / island * island + stream.below(island);
      // It may climb a little, and less as the round goes on.
      const double left = 1 - static_cast<double>(i) / static_cast<double>(tries);
      attempt(a, b, recounts && i % 4 == 0, kMostClimb * left * left);
    }
  }

 private:
  /// Of a device; those of the windows follow.
  enum Sum : std::uint8_t { kSeen, kSeenBySecond, kExpected, kVariance, kSums };

  [[nodiscard]] std::size_t row(std::int32_t device) const { return device * (kSums + windows_); }

  /// Adds an expert to its devices, or takes it off. Their earlier sums are saved.
  void deal(ExpertId expert, double sign) {
    if (expert == ExpertId::none) return;
    const std::int32_t e = index(expert);
    replica_shares(replicas_[e], table_.devices, rule_, shares_);
    if (second_) replica_shares(replicas_[e], table_.devices, *second_, second_shares_);
    for (std::size_t r = 0; r < shares_.size(); ++r) {
      const std::int32_t device = replicas_[e][r];
      double* const sums = &sums_[row(device)];
      if (saving_ && std::ranges::count(touched_, device) == 0) {
        touched_.push_back(device);
        saved_.insert(saved_.end(), sums, sums + kSums + windows_);
      }
      const double share = sign * shares_[r];
      sums[kSeen] += share * loads_[e];
      if (second_) sums[kSeenBySecond] += sign * second_shares_[r] * loads_[e];
      if (drift_.expected.empty()) continue;
      sums[kExpected] += share * drift_.expected[e];
      sums[kVariance] += share * shares_[r] * drift_.variance[e];
      for (std::size_t w = 0; w < windows_; ++w)
        sums[kSums + w] += share * drift_.together[e * windows_ + w];
    }
  }

  [[nodiscard]] double excess(std::int32_t device) const {
    const double* const sums = &sums_[row(device)];
    const double variance =
        std::inner_product(sums + kSums, sums + kSums + windows_, sums + kSums, sums[kVariance]);
    return expected_excess(sums[kExpected] - level_, std::sqrt(std::max(variance, 0.0)));
  }

  /// Of the order of 1 for a usual device.
  [[nodiscard]] double cost(std::int32_t device) const {
    const double over = std::max({0.0, sums_[row(device) + kSeen] - aim_,
                                  sums_[row(device) + kSeenBySecond] - aim_}) /
                        tolerance_;
    // The two rules must be brought to agree early, while experts can still move freely.
    const double apart =
        second_
            ? (sums_[row(device) + kSeenBySecond] - sums_[row(device) + kSeen]) / (0.005 * mean_)
            : 0;
    return apart * apart + (deviation_ > 0 ? 3 * table_.devices * excess(device) / deviation_ : 0) +
           over * over;
  }

  void put(std::size_t slot, ExpertId expert) {
    const auto device = static_cast<std::int32_t>(slot / table_.slots());
    if (const ExpertId old = std::exchange(table_.experts[slot], expert); old != ExpertId::none)
      std::erase(replicas_[index(old)], device);
    if (expert == ExpertId::none) return;
    std::vector<std::int32_t>& own = replicas_[index(expert)];
    own.insert(std::ranges::upper_bound(own, device), device);
  }

  [[nodiscard]] bool clashes(ExpertId expert, std::size_t slot) const {
    return expert != ExpertId::none &&
           std::ranges::binary_search(replicas_[index(expert)],
                                      static_cast<std::int32_t>(slot / table_.slots()));
  }

  /// Swaps two slots or, to `copy`, turns a replica in `a` into one of the expert in `b`.
  void attempt(std::size_t a, std::size_t b, bool copy, double climb) {
    const std::array experts{table_.experts[a], table_.experts[b]};
    copy = copy && std::ranges::count(experts, ExpertId::none) == 0 &&
           replicas_[index(experts[0])].size() > 1;
    if (experts[0] == experts[1] || clashes(experts[1], a) || (!copy && clashes(experts[0], b)))
      return;
    saving_ = true;
    touched_.clear();
    saved_.clear();
    for (const ExpertId expert : experts) deal(expert, -1);
    put(a, experts[1]);
    if (!copy) put(b, experts[0]);
    for (const ExpertId expert : experts) deal(expert, 1);

    double change = 0;
    for (const std::int32_t device : touched_) change += cost(device) - costs_[device];
    if (change < climb) {
      for (const std::int32_t device : touched_) costs_[device] = cost(device);
      return;
    }
    if (!copy) put(b, experts[1]);
    put(a, experts[0]);
    for (std::int32_t i = 0; i < std::ssize(touched_); ++i)
      std::copy_n(&saved_[row(i)], kSums + windows_, &sums_[row(touched_[i])]);
  }

  SlotTable table_;
  std::span<const double> loads_;
  const Drift& drift_;
  const ReplicaRule& rule_;
  std::optional<ReplicaRule> second_;
  std::size_t windows_;
  double mean_, deviation_ = 0, level_ = 0;
  double aim_ = 0, tolerance_ = 1;
  std::vector<std::vector<std::int32_t>> replicas_;  ///< by expert: its devices, ascending
  std::vector<double> sums_, costs_;                 ///< by device

  bool saving_ = false;
  std::vector<std::int32_t> touched_;
  std::vector<double> saved_, shares_, second_shares_;
};

}  // namespace

SlotTable hedge(std::span<const SlotTable> tables, std::span<const double> loads,
                const Drift& drift, const SlotRule& rule, double most) {
  const SlotTable& table = tables.front();
  if (most <= 0 || table.devices == 1) return tables.back();
  Hedge state(table, loads, drift, rule.replica, second_rule(rule));
  // Being within `most` comes first, and then the risk.
  const auto rank = [&](auto&& one) {
    return std::pair(std::max(one.busiest(), most),
                     one.deviation() > 0 ? one.expected_busiest() : 0);
  };
  SlotTable best = table;
  auto least = rank(state);
  for (const SlotTable& other : tables.subspan(1)) {
    if (const auto own = rank(Hedge(other, loads, drift, rule.replica, second_rule(rule)));
        own < least)
      least = own, best = other;
  }
  const double mean = std::accumulate(loads.begin(), loads.end(), 0.0) / table.devices;
  const double aim = most - std::min((most - mean) / 4, 0.001 * mean);
  const std::int64_t tries = std::min(kMostTries, kTriesASlot * std::ssize(table.experts));
  RandomStream stream(0, Purpose::placement);
  double tolerance = std::max(state.deviation(), 0.02 * mean);
  for (int round = 0; round < 8; ++round, tolerance /= 3) {
    state.search(rule.islands, aim, tolerance, tries, stream);
    const auto reached = rank(state);
    if (reached < least) least = reached, best = state.table();
    if (reached.first == most && round > 1) break;
  }
  return best;
}

double expected_busiest(const SlotTable& table, std::span<const double> loads, const Drift& drift,
                        const ReplicaRule& rule) {
  Hedge state(table, loads, drift, rule);
  return state.deviation() > 0 ? state.expected_busiest() : busiest_load(table, loads, rule);
}

}  // namespace switchyard
