#pragma once

#include "checkpoint/loaded_model.h"
#include "core/progress.h"

namespace switchyard {

/// Where and how an evaluation runs its models. The ranks share the text and the experts.
struct ModelRunner {
  kernels::Backend& backend;
  kernels::Threads threads;
  Transport& ranks;
  kernels::Dtype precision;
  StageProgress progress;

  /// Collective.
  [[nodiscard]] std::unique_ptr<LoadedModel> load(const SavedModel& saved,
                                                  LoadedModel::Use use) const {
    use.precision = precision;
    use.ranks = use.tensor_ranks = &ranks;
    return std::make_unique<LoadedModel>(saved, backend, threads, use);
  }
};

}  // namespace switchyard
