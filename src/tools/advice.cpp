#include "tools/advice.h"

#include <numeric>

#include "core/blocks.h"
#include "core/error.h"

namespace switchyard {
namespace {

using Changes = std::map<std::string, std::string>;

constexpr std::array kFactors = {"0.5", "0.75", "1", "1.1", "1.25", "1.5", "1.75",
                                 "2",   "2.5",  "3", "4",   "6",    "8"};

/// Combinations that the search itself makes up and no run can have. Their refusal is no news.
bool is_known_clash(const Settings& s) {
  if (s.exchange.format == DispatchFormat::padded && (s.capacity.dropless() || s.capacity.pooled()))
    return true;
  return s.joins_a_devices_pools() && s.placement.slots > 0;
}

class Adviser {
 public:
  Adviser(AdviceRequest request, const Job& job) : request_(std::move(request)), job_(job) {
    // What a library decides is not open to choice.
    if (const auto library = resolve(request_.unresolved).libraries.exchange) {
      if (library->format) request_.fixed.insert("exchange.wire");
      if (library->algorithm) request_.fixed.insert("exchange.algorithm");
    }
  }

  Advice advise() {
    const Candidate start = run(request_.unresolved);
    const Settings& s = start.found.settings;
    Changes defaults;
    for (const std::string& key : kAdvisedKeys) defaults[key] = value_of(s, key);
    defaults.erase("placement.slots");
    const Candidate* leader = &start;
    const std::vector<Changes> sizes = request_.fixed.contains("placement.group_size")
                                           ? std::vector{defaults}
                                           : groups(defaults, s);
    for (sizes_ = std::ssize(sizes); sizes_done_ < sizes_; ++sizes_done_) {
      const Candidate* const best = descend(sizes[sizes_done_], s);
      if (beats(best, leader)) leader = best;
    }
    Advice advice{start, {*leader}, refusals_};
    for (const auto& [text, trial] : trials_) {
      if (trial && &*trial != leader) advice.trials.push_back(*trial);
    }
    std::ranges::stable_sort(advice.trials.begin() + 1, advice.trials.end(), {},
                             [&](const Candidate& trial) { return rank(trial); });
    return advice;
  }

 private:
  [[nodiscard]] std::tuple<double, double, double> rank(const Candidate& trial,
                                                        double handicap = 0) const {
    return {std::max(trial.found.drop_rate, request_.drops),
            std::max(trial.memory(), trial.found.device_memory), trial.seconds() * (1 + handicap)};
  }

  [[nodiscard]] bool beats(const Candidate* trial, const Candidate* other) const {
    return trial != nullptr && (other == nullptr || rank(*trial, kWorthwhile) < rank(*other));
  }

  /// The best with one EP size: capacity, exchange and placement take turns until none gains.
  const Candidate* descend(Changes best, const Settings& s) {
    const Candidate* leader = nullptr;
    const auto take_best = [&](const std::vector<Changes>& choices) {
      for (const Changes& choice : choices) {
        if (const Candidate* const trial = tried(choice); beats(trial, leader))
          best = choice, leader = trial;
      }
    };
    for (Changes before; before != best;) {
      before = best;
      take_best(with_least_capacity(best));
      take_best(exchanges(best));
      take_best(placements(best, s));
    }
    return leader;
  }

  Candidate run(const UnresolvedConfig& unresolved) {
    UnresolvedConfig lean = unresolved;
    for (const char* off :
         {"record.per_device=false", "record.matrix_steps=[]", "record.trace=false"})
      lean.set(off);
    Candidate trial{unresolved, simulate(resolve(lean), job_)};
    request_.progress(counted(++simulated_, "plan") + " tried", sizes_done_, sizes_);
    return trial;
  }

  /// Null for settings that are refused. Fixed keys stay as they are.
  const Candidate* tried(const Changes& choice) {
    UnresolvedConfig unresolved = request_.unresolved;
    for (const std::string& key : kAdvisedKeys) {
      if (request_.fixed.contains(key)) continue;
      choice.contains(key) ? unresolved.set(fmt::format("{}={}", key, choice.at(key)))
                           : unresolved.unset(key);
    }
    if (!request_.fixed.contains("capacity.slots")) unresolved.unset("capacity.slots");
    const auto [entry, fresh] = trials_.try_emplace(unresolved.toml());
    std::optional<Candidate>& trial = entry->second;
    try {
      if (fresh) trial = run(unresolved);
    } catch (const Error& error) {
      if (error.cause() != Cause::bad_input) throw;
      if (!is_known_clash(unresolved.settings())) refusals_.emplace_back(error.what());
    }
    return trial ? &*trial : nullptr;
  }

  /// Null if none keeps the drops.
  const char* least_factor(Changes choice) {
    // Drops do not depend on the exchange, so the trials that find the factor serve them all.
    Changes probe = choice;
    probe["exchange.wire"] = "exact";
    probe["exchange.algorithm"] = "direct";
    if (choice.at("capacity.scope") != "device")
      probe["placement.policy"] = "contiguous", probe.erase("placement.slots");
    const auto least = first_sufficient(kFactors.size(), [&](std::size_t i) {
      probe["capacity.factor"] = choice["capacity.factor"] = kFactors[i];
      const Candidate* trial = tried(probe);
      if (trial == nullptr) trial = tried(choice);
      return trial == nullptr ? std::nullopt
                              : std::optional(trial->found.drop_rate <= request_.drops);
    });
    return least ? kFactors[*least] : nullptr;
  }

  /// Dropless, and for each scope the lowest factor that keeps the drops.
  std::vector<Changes> with_least_capacity(Changes choice) {
    std::vector<Changes> all;
    choice["capacity.scope"] = "source";
    choice["capacity.factor"] = "dropless";
    all.push_back(choice);
    for (const std::string scope : {"source", "expert", "device"}) {
      choice["capacity.scope"] = scope;
      const char* const enough = least_factor(choice);
      if (enough == nullptr) continue;
      choice["capacity.factor"] = enough;
      all.push_back(choice);
    }
    return all;
  }

  /// From one expert a device down. They start contiguous.
  static std::vector<Changes> groups(Changes choice, const Settings& s) {
    choice["placement.policy"] = "contiguous";
    std::vector<Changes> all;
    for (const std::int32_t size : spaced_divisors(s.devices, s.model.experts)) {
      choice["placement.group_size"] = std::to_string(size);
      all.insert(all.begin(), choice);
    }
    return all;
  }

  static std::vector<Changes> exchanges(Changes choice) {
    std::vector<Changes> all;
    for (const char* format : {"exact", "per-device", "padded"}) {
      for (const char* algorithm : {"direct", "two-level"}) {
        choice["exchange.wire"] = format;
        choice["exchange.algorithm"] = algorithm;
        all.push_back(choice);
      }
    }
    return all;
  }

  /// The optimiser also gets one spare slot on each device.
  static std::vector<Changes> placements(Changes choice, const Settings& s) {
    choice.erase("placement.slots");
    std::vector<Changes> all;
    for (const char* policy : {"contiguous", "round-robin", "optimized"}) {
      choice["placement.policy"] = policy;
      all.push_back(choice);
    }
    const std::int64_t group = std::stoll(choice.at("placement.group_size"));
    choice["placement.slots"] = std::to_string((divide_up(s.model.experts, group) + 1) * group);
    all.push_back(choice);
    return all;
  }

  AdviceRequest request_;
  const Job& job_;
  std::map<std::string, std::optional<Candidate>> trials_;  ///< by the experiment's text
  std::vector<std::string> refusals_;
  std::int64_t simulated_ = 0, sizes_done_ = 0, sizes_ = 0;
};

}  // namespace

std::optional<std::size_t> first_sufficient(
    std::size_t count, const std::function<std::optional<bool>(std::size_t)>& suffices) {
  std::vector<std::size_t> open(count);
  std::iota(open.begin(), open.end(), 0);
  std::optional<std::size_t> first;
  while (!open.empty()) {
    const auto middle = open.begin() + std::ssize(open) / 2;
    const std::optional<bool> enough = suffices(*middle);
    if (!enough) {
      open.erase(middle);
    } else if (*enough) {
      first = *middle;
      open.erase(middle, open.end());
    } else {
      open.erase(open.begin(), middle + 1);
    }
  }
  return first;
}

std::string refusal_note(const Advice& advice) {
  return fmt::format("{} could not be simulated; the first was refused with: {}",
                     counted(std::ssize(advice.refusals), "plan"), advice.refusals.front());
}

std::vector<std::int32_t> spaced_divisors(std::int32_t number, std::int32_t most) {
  std::vector<std::int32_t> sizes;
  for (; most >= 1; most = sizes.front() * 2 / 3)
    sizes.insert(sizes.begin(), largest_divisor(number, most));
  return sizes;
}

Advice find_advice(const AdviceRequest& request, const Job& job) {
  Advice advice = Adviser(request, job).advise();
  const Candidate& best = advice.trials.front();
  const std::string refused = advice.refusals.empty() ? "" : ". Besides, " + refusal_note(advice);
  if (!(best.found.drop_rate <= request.drops)) {
    refuse(
        "no setting keeps the drops within {:.2f}%: the fewest are {:.3g}%; allow more, or --set "
        "less{}",
        100 * request.drops, 100 * best.found.drop_rate, refused);
  }
  if (best.fits()) return advice;
  refuse(
      "no setting fits a device's {}: the least needs {}. Use more --devices, or --set "
      "whole.pipeline_stages, whole.sharding=zero-2 or a lower batch.tokens_per_device; or search "
      "the whole layout with --workload{}",
      format_bytes(best.found.device_memory), format_bytes(best.memory()), refused);
}

}  // namespace switchyard
