#pragma once

// What `switchyard place` finds out.

#include <filesystem>

#include "config/unresolved.h"
#include "core/numbers.h"
#include "experiment/experiment.h"
#include "kernels/threads.h"

namespace switchyard {

struct PlaceRequest {
  UnresolvedConfig unresolved;  ///< the topology, and whatever else the user set
  std::filesystem::path loads;
  std::filesystem::path held_out;  ///< may be empty
  double held_out_share = 0;       ///< of `loads`, if it is
  std::int32_t devices = 0;        ///< 0: the usual group
  bool fill = false;
  std::vector<std::filesystem::path> more_loads =
      {};                            ///< of other domains, each to weigh as much as `loads`
  std::optional<double> drift = {};  ///< see `drift_of`
};

/// The busiest device over the mean, of some loads.
struct Imbalance {
  double before = kNaN, greedy = kNaN, after = kNaN, bound = kNaN;
  double in_sglang = kNaN;  ///< after, under its default rule for replicas
  double in_earlier_sglang = kNaN;
};

/// How a placement does on one part of the loads.
struct Trial {
  std::string what;
  std::vector<Imbalance> layers;
  Estimate seconds_before{kNaN}, seconds_after{kNaN};  ///< modelled, of a step
  Estimate speed_up{kNaN};

  [[nodiscard]] Imbalance mean() const;
};

struct PlaceStudy {
  Experiment experiment;
  std::vector<SlotTable> tables;
  std::vector<std::int64_t> dense_layers;  ///< those without any load
  bool for_time = false;
  std::int64_t windows = 1;  ///< of the loads that were seen
  Trial seen;
  std::optional<Trial> held_out;
  std::vector<std::string> notes;
};

[[nodiscard]] PlaceStudy study_placement(const PlaceRequest& request,
                                         const kernels::Threads& threads);

}  // namespace switchyard
