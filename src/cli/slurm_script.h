#pragma once

#include <filesystem>

#include "cli/options.h"

namespace switchyard::cli {

/// For `sweep --slurm`: the same command line as a job array, a shard a job. `checkpoint_bytes`
/// is the most that a job may have to save before its time limit.
void write_slurm_script(const Options& options, const std::filesystem::path& folder,
                        std::int64_t points, double checkpoint_bytes);

}  // namespace switchyard::cli
