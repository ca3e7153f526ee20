#pragma once

// What `evaluate` and `generate` share.

#include "checkpoint/loaded_model.h"
#include "cli/options.h"
#include "run/job.h"

namespace switchyard::cli {

/// The checkpoint or the folder that a command line names, or the checkpoint of the result that it
/// names. Refuses one whose weights do not fit the job's hosts.
struct ModelCommand {
  ModelCommand(const Options& options, const Job& job_);

  [[nodiscard]] LoadedModel load(const SavedModel& model, const LoadedModel::Use& use) const {
    return {model, *backend, job.threads(), use};
  }

  SavedModel saved;
  const Job& job;
  std::unique_ptr<kernels::Backend> backend;
};

}  // namespace switchyard::cli
