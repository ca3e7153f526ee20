#include "network/calibration.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "core/constants.h"
#include "core/interrupt.h"
#include "core/numbers.h"
#include "network/minimize.h"
#include "network/outliers.h"

namespace switchyard {
namespace {

using Tiers = std::vector<Tier>;
using Key = std::pair<int, FitParameter>;  // tier, parameter
using Keys = std::set<Key>;

/// Errors well above this count for little more, so a protocol's quirk cannot bend the fit.
constexpr double kErrorScale = 0.05;
/// No measurement is taken to be better than this.
constexpr double kLeastError = 0.002;
/// Twice the gain in log-likelihood that counts as a real difference.
constexpr double kEvidence = 8;

void set(Tier& tier, FitParameter parameter, double value) {
  switch (parameter) {
    case FitParameter::efficiency: tier.efficiency = value; break;
    case FitParameter::latency: tier.latency = Seconds(value); break;
    case FitParameter::message_cost: tier.message_cost = Seconds(value); break;
    case FitParameter::ramp: tier.ramp = Seconds(value); break;
    case FitParameter::small_efficiency: tier.small_efficiency = std::min(value, 1.0); break;
  }
}

bool is_share(FitParameter parameter) {
  return parameter == FitParameter::efficiency || parameter == FitParameter::small_efficiency;
}

}  // namespace

double value_of(const Tier& tier, FitParameter parameter) {
  return std::array{tier.efficiency, tier.latency.count(), tier.message_cost.count(),
                    tier.ramp.count(), tier.small_efficiency}[static_cast<int>(parameter)];
}

const EvenPattern& Calibrator::pattern_of(const Measurement& point) {
  return patterns_
      .try_emplace({point.ranks, point.per_node}, machine_, Allocation{point.ranks, point.per_node})
      .first->second;
}

double Calibrator::predict(const Topology& fitted, const Measurement& point) {
  return pattern_of(point).seconds(fitted.tiers, point);
}

/// Frees as few parameters as the points call for.
class Calibrator::Search {
 public:
  Search(Calibrator& calibrator, std::span<const Measurement> points)
      : given_(calibrator.machine_.tiers), points_(points) {
    for (const Measurement& point : points) patterns_.push_back(&calibrator.pattern_of(point));
    for (std::size_t i = 0; i < points.size(); ++i) {
      Measurement large = points[i];
      large.bytes = 1e18;
      const int tier = patterns_[i]->busiest(given_, large);
      limited_by_[tier].push_back(i);
      for (const int t : std::set{tier, patterns_[i]->outermost}) {
        telling_[t].push_back(i);
        for (std::size_t parameter = 0; parameter < kFitParameterNames.size(); ++parameter)
          candidates_.emplace(t, FitParameter(parameter));
      }
    }
    guesses_ = {first_guess(0), first_guess(0.3)};
    best_ = first_guess(0.6);
    best_ = best_with(best_.free);
    while (free_another() || free_a_whole_tier()) {
    }
    for (const auto& [tier, indices] : limited_by_) {
      try_without_ramp(tier, false);
      try_without_ramp(tier, true);
    }
    for (const auto& [tier, indices] : limited_by_) try_small_protocol(tier);
    for (const Key& key : Keys(best_.free)) keep_if_needless(key);
    for (const auto& [tier, indices] : limited_by_) split_fixed_cost(tier, indices);
  }

  [[nodiscard]] const Tiers& tiers() const { return best_.tiers; }

  [[nodiscard]] Finding finding(Key key) const {
    return {key.first, key.second, best_.free.contains(key),
            candidates_.contains(key) && determined(key)};
  }

 private:
  struct Trial {
    Tiers tiers;
    Keys free;
    double loss = 0;
  };

  /// Cauchy's, of the logarithm.
  [[nodiscard]] double loss(const Tiers& tiers, std::size_t i) const {
    const double off = std::log(patterns_[i]->seconds(tiers, points_[i]) / points_[i].seconds);
    return std::log1p((off * off + kLeastError * kLeastError) / (kErrorScale * kErrorScale));
  }

  /// Judged against the scatter of the points that tell of the tier, whose loss must also fall to
  /// at most `share`.
  [[nodiscard]] bool clearly_better(const Trial& a, const Trial& b, int tier,
                                    double share = 1) const {
    const std::vector<std::size_t>& telling = telling_.at(tier);
    double scatter = 0;
    for (const std::size_t i : telling) scatter += loss(a.tiers, i);
    const double worse = 1 + (b.loss - a.loss) / scatter;
    return worse * share > 1 && static_cast<double>(telling.size()) * std::log(worse) > kEvidence;
  }

  /// A value of a time that would make a moderate difference to some point.
  [[nodiscard]] double typical(Key key) const {
    double least = 1e300;
    for (std::size_t i = 0; i < points_.size(); ++i) {
      const double messages = patterns_[i]->messages[key.first];
      if (messages == 0) continue;
      least = std::min(
          least, points_[i].seconds / (key.second == FitParameter::message_cost ? messages : 1));
    }
    return least / (key.second == FitParameter::ramp ? 10 : 4);
  }

  /// An efficiency moves by its logarithm, and a time by its root, so neither turns negative.
  [[nodiscard]] Trial refit(Trial trial) const {
    check_interrupt();
    std::vector<double> x;
    std::vector<double> scale;
    for (const auto& [tier, parameter] : trial.free) {
      const double value = value_of(trial.tiers[tier], parameter);
      scale.push_back(is_share(parameter) ? value : std::max(value, typical({tier, parameter})));
      x.push_back(is_share(parameter) ? 0 : std::sqrt(value / scale.back()));
    }
    const auto loss_at = [&](const std::vector<double>& at) {
      for (std::size_t i = 0; const auto& [tier, parameter] : trial.free) {
        set(trial.tiers[tier], parameter,
            scale[i] * (is_share(parameter) ? std::exp(at[i]) : at[i] * at[i]));
        ++i;
      }
      double sum = 0;
      for (std::size_t i = 0; i < points_.size(); ++i) sum += loss(trial.tiers, i);
      return sum;
    };
    minimize(loss_at, x);
    trial.loss = loss_at(x);
    return trial;
  }

  /// Frees two parameters of each tier that the data sheet makes some point's bottleneck: its
  /// efficiency, and one fixed cost. Among a single number of ranks, latency and message cost look
  /// alike. Inside a node the cost is mostly that of starting the exchange, and on a network that
  /// of each message, so that is where each begins. `share` of the points suggest a lower cost.
  Trial first_guess(double share) {
    Trial guess{given_, {}};
    for (const auto& [t, indices] : limited_by_) {
      Tier& tier = guess.tiers[t];
      const auto ideal = [&, t = t](std::size_t i) {
        return patterns_[i]->messages[t] * points_[i].bytes / points_[i].ranks /
               tier.bandwidth.value;
      };
      tier.efficiency = 0;
      for (const std::size_t i : indices) {
        tier.efficiency = std::max(tier.efficiency, ideal(i) / points_[i].seconds);
      }
      const bool inside = t == 0 && patterns_[indices[0]]->outermost == 0;
      std::vector<double> costs;
      for (const std::size_t i : indices) {
        const double rest = points_[i].seconds - ideal(i) / tier.efficiency;
        // A long transfer says little about a fixed cost.
        if (rest > points_[i].seconds / 5)
          costs.push_back(rest / (inside ? 1 : patterns_[i]->messages[t]));
      }
      const FitParameter parameter = inside ? FitParameter::latency : FitParameter::message_cost;
      if (!costs.empty()) set(tier, parameter, quantile(costs, share));
      guess.free.insert({{t, FitParameter::efficiency}, {t, parameter}});
    }
    return guess;
  }

  /// The loss has several minima, so the search starts from the best so far and from each guess.
  [[nodiscard]] Trial best_with(const Keys& free) const {
    Trial best = refit({best_.tiers, free});
    for (Trial start : guesses_) {
      for (const Key& key : free) {
        if (!start.free.insert(key).second || key.second == FitParameter::efficiency) continue;
        set(start.tiers[key.first], key.second, typical(key));
      }
      if (const Trial trial = refit(start); trial.loss < best.loss) best = trial;
    }
    return best;
  }

  [[nodiscard]] bool convincing(const Trial& trial, int tier) const {
    // A latency decides the cost of every small exchange, so long transfers alone must insist on
    // one.
    const Key key{tier, FitParameter::latency};
    const bool far_off = trial.free.contains(key) && !best_.free.contains(key) &&
                         trial.tiers[tier].latency.count() < typical(key);
    return clearly_better(trial, best_, tier, far_off ? 0.5 : 1);
  }

  /// Some parameters help only together.
  bool free_a_whole_tier() {
    for (const auto& [tier, indices] : limited_by_) {
      Keys free = best_.free;
      for (std::size_t parameter = 0; parameter < kFitParameterNames.size(); ++parameter)
        free.emplace(tier, FitParameter(parameter));
      if (free == best_.free || indices.size() < 3 * kFitParameterNames.size()) continue;
      if (const Trial trial = best_with(free); convincing(trial, tier)) {
        best_ = trial;
        return true;
      }
    }
    return false;
  }

  bool free_another() {
    std::optional<Trial> winner;
    for (const Key& key : candidates_) {
      Keys free = best_.free;
      if (!free.insert(key).second || 2 * free.size() > points_.size() + 1) continue;
      const Trial trial = best_with(free);
      if (!convincing(trial, key.first)) continue;
      if (!winner || trial.loss < winner->loss * (1 - 1e-3)) winner = trial;
    }
    if (winner) best_ = *winner;
    return winner.has_value();
  }

  /// Points that are too few to fit a ramp can still show that the given one is not theirs, or
  /// that the given latency is not either. Little is added, so less evidence will do.
  void try_without_ramp(int tier, bool with_latency) {
    const Key key{tier, FitParameter::ramp};
    if (given_[tier].ramp.count() == 0 || (best_.free.contains(key) && !with_latency)) return;
    Trial trial = best_;
    set(trial.tiers[tier], key.second, 0);
    trial.free.erase(key);
    if (with_latency) trial.free.emplace(tier, FitParameter::latency);
    trial = refit(trial);
    trial.free.insert(key);
    if (trial.loss < 0.8 * best_.loss) best_ = trial;
  }

  /// NCCL 2.22 to 2.28 sends messages of up to 16 KiB a channel by its LL protocol, at a fraction
  /// of the rate. The channels are a power of two, up to 64.
  void try_small_protocol(int tier) {
    const Trial before = best_;
    for (std::int32_t channels = 1; channels <= 64; channels *= 2) {
      const Bytes size{16384.0 * channels};
      const auto small = std::ranges::count_if(telling_.at(tier), [&](std::size_t i) {
        return points_[i].bytes <= size.value * points_[i].ranks;
      });
      if (small < 3 || std::ssize(telling_.at(tier)) - small < 3) continue;
      Trial trial = before;
      trial.tiers[tier].small_message = size;
      trial.tiers[tier].small_efficiency = 0.3;
      trial.free.emplace(tier, FitParameter::small_efficiency);
      trial = refit(trial);
      if (trial.loss < best_.loss && clearly_better(trial, before, tier)) best_ = trial;
    }
  }

  void keep_if_needless(Key key) {
    if (is_share(key.second)) return;
    Trial trial = best_;
    trial.free.erase(key);
    set(trial.tiers[key.first], key.second, value_of(given_[key.first], key.second));
    trial = refit(trial);
    if (trial.loss < 1.01 * best_.loss) best_ = trial;
  }

  /// If all of a network's points have the same peers, any split of their fixed cost fits. A device
  /// takes its peers one by one, so those in its own node get their share, as latency.
  void split_fixed_cost(int t, const std::vector<std::size_t>& indices) {
    const Measurement& point = points_[indices[0]];
    const EvenPattern* pattern = patterns_[indices[0]];
    Tier& tier = best_.tiers[t];
    if (t == 0 || tier.shape != Shape::switched ||
        best_.free.contains({t, FitParameter::latency}) ||
        !best_.free.contains({t, FitParameter::message_cost}) || point.per_node < 2 ||
        std::ranges::any_of(indices, [&](std::size_t i) { return patterns_[i] != pattern; })) {
      return;
    }
    const double inside = (point.per_node - 1.0) / (point.ranks - 1);
    // Until now the longest latency may have been that inside the node.
    double longest[2] = {};  // of the ways that do not cross the tier, and of those that do
    for (const Crossings& way : pattern->crossings) {
      longest[way[t] > 0 ? 1 : 0] =
          std::max(longest[way[t] > 0 ? 1 : 0], latency_of(best_.tiers, way));
    }
    tier.latency += Seconds(std::max(0.0, longest[0] - longest[1])) +
                    inside * pattern->messages[t] * tier.message_cost;
    tier.message_cost *= 1 - inside;
    best_.free.emplace(t, FitParameter::latency);
  }

  /// Holds the parameter at other values, and lets all the others make up for it.
  [[nodiscard]] bool determined(Key key) const {
    const double value = value_of(best_.tiers[key.first], key.second);
    // A time near 0 is determined only if a microsecond would show.
    const double noticeable = std::min(typical(key), 1e-6);
    const std::vector<double> others = key.second == FitParameter::efficiency
                                           ? std::vector{0.8 * value, 1.25 * value}
                                       : value > noticeable / 10 ? std::vector{value / 3, 3 * value}
                                                                 : std::vector{noticeable};
    return std::ranges::all_of(others, [&](double other) {
      Trial trial = best_;
      trial.free.insert(
          {{key.first, FitParameter::latency}, {key.first, FitParameter::message_cost}});
      trial.free.erase(key);
      set(trial.tiers[key.first], key.second, other);
      return clearly_better(best_, refit(trial), key.first);
    });
  }

  const Tiers& given_;
  std::span<const Measurement> points_;
  std::vector<const EvenPattern*> patterns_;
  /// By tier: the points that it limits by the data sheet; and with those that end at it.
  std::map<int, std::vector<std::size_t>> limited_by_, telling_;
  Keys candidates_;
  std::vector<Trial> guesses_;
  Trial best_;
};

Fit Calibrator::fit(std::span<const Measurement> points) {
  Fit fit{machine_, {}};
  const std::vector<bool> lone = lone_outliers(points);
  std::vector<Measurement> sound;
  for (std::size_t i = 0; i < points.size(); ++i)
    lone[i] ? fit.outliers.push_back(points[i].where) : sound.push_back(points[i]);
  const Search search(*this, sound);
  Calibration record;
  for (int t = 0; t < std::ssize(machine_.tiers); ++t) {
    Tier& tier = fit.topology.tiers[t];
    tier.small_message = search.tiers()[t].small_message;
    tier.small_efficiency = four_digits(search.tiers()[t].small_efficiency);
    for (std::size_t k = 0; k < kFitParameterNames.size(); ++k) {
      const Finding finding = fit.findings.emplace_back(search.finding({t, FitParameter(k)}));
      if (const double value = value_of(search.tiers()[t], FitParameter(k)); finding.fitted) {
        set(tier, FitParameter(k),
            is_share(FitParameter(k)) ? four_digits(value) : four_digits(Seconds(value)).count());
      }
      if (!finding.determined) {
        record.undetermined.push_back(fmt::format("{}.{}", tier.name, kFitParameterNames[k]));
      }
    }
    if (tier.efficiency > 1) tier.bandwidth.value *= std::exchange(tier.efficiency, 1);
  }

  std::map<std::int32_t, Calibration::Run> runs;
  std::set<int> limiting;
  std::vector<double> errors;
  for (const Measurement& point : points) {
    const Bytes size{point.bytes};
    Calibration::Run& run = runs.try_emplace(point.ranks, point.ranks, size, size).first->second;
    run = {point.ranks, std::min(run.least, size), std::max(run.most, size)};
    errors.push_back(std::abs(predict(fit.topology, point) / point.seconds - 1));
    limiting.insert(pattern_of(point).busiest(fit.topology.tiers, point));
  }
  for (const auto& [ranks, run] : runs) record.runs.push_back(run);
  for (const int t : limiting) record.tiers.push_back(machine_.tiers[t].name);
  record.median_error = four_digits(quantile(errors, 0.5));
  fit.topology.calibration = std::move(record);
  return fit;
}

}  // namespace switchyard
