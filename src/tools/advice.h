#pragma once

#include <functional>

#include "analysis/summary.h"
#include "config/unresolved.h"
#include "run/job.h"

namespace switchyard {

/// One plan that was run.
struct Candidate {
  UnresolvedConfig unresolved;
  Summary summary;

  /// Of the full model.
  [[nodiscard]] Projection whole() const { return summary.modelled.value_or(Modelled()).whole; }
  [[nodiscard]] double device_memory() const {
    return summary.modelled.value_or(Modelled()).device_memory;
  }
  /// On a device: to train or, without a backward pass, for the weights.
  [[nodiscard]] double memory() const {
    return summary.settings.execute.backward ? whole().training_bytes() : whole().weights;
  }
  [[nodiscard]] bool fits() const { return memory() <= device_memory(); }
};

struct AdviceRequest {
  UnresolvedConfig unresolved;
  double drops = 0;             ///< the highest drop rate
  std::set<std::string> fixed;  ///< keys that keep their values
  std::function<void(std::int64_t trials)> progress;
};

struct Advice {
  Candidate start;
  /// The best first: within the drops, then nearest to fitting in memory, then fastest.
  std::vector<Candidate> trials;
};

/// The keys that it searches.
inline const std::vector<std::string> kAdvisedKeys = {
    "capacity.factor",      "capacity.scope",   "exchange.wire",  "exchange.algorithm",
    "placement.group_size", "placement.policy", "placement.slots"};

/// In one process.
[[nodiscard]] Advice find_advice(const AdviceRequest& request, const Job& job);

}  // namespace switchyard
