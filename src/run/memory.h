#pragma once

#include <string>

#include "checkpoint/saved_model.h"
#include "experiment/experiment.h"
#include "run/job.h"

namespace switchyard {

/// The bytes that one rank needs if experts are evenly loaded. An uneven load moves rows between
/// ranks, but leaves their total as it is.
struct Footprint {
  double weights = 0;  ///< with their gradients
  double activations = 0;
  double routing = 0;           ///< assignments, plans and their bookkeeping
  double records = 0;           ///< counts, matrices and tensors on their way to the file
  double costing = 0;           ///< link totals and timelines
  bool tensors_on_gpu = false;  ///< the weights and the activations

  [[nodiscard]] double on_host() const;
  [[nodiscard]] double on_gpu() const;
};

/// Names the largest part, and the settings that would make it smaller.
[[nodiscard]] std::string to_shrink(const Footprint& need, const Settings& s);

[[nodiscard]] Footprint estimate_memory(const Experiment& experiment, RankId rank,
                                        std::int32_t ranks, std::int32_t threads);

/// The size of a training run's checkpoint, a little on the high side.
[[nodiscard]] double checkpoint_bytes(const Experiment& experiment);

/// Refuses a model whose weights, with its experts shared among the ranks, do not fit the hosts.
/// `copies` of it are held at once.
void check_weights_fit(const SavedModel& saved, const Job& job, kernels::Dtype precision,
                       double copies = 1);
void check_weights_fit_gpu(const SavedModel& saved, const Job& job, kernels::Dtype precision);

/// The needs of a whole job.
struct MemoryNeed {
  Footprint largest_rank;
  double all_ranks = 0;  ///< on the hosts
  std::string shortage;  ///< if it does not fit: by how much, and what would shrink it
};

/// Collective.
[[nodiscard]] MemoryNeed memory_need(const Experiment& experiment, const Job& job);

}  // namespace switchyard
