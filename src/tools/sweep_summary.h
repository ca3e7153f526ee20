#pragma once

// A sweep's summary.csv.

#include "analysis/summary.h"
#include "run/sweep.h"

namespace switchyard {

/// Refuses a summary.csv in the folder that no sweep wrote, unless it may be replaced.
void check_sweep_summary(const std::filesystem::path& folder, bool replace);

struct SweepSummary {
  std::vector<Summary> runs;  ///< those that this job read
  std::int64_t finished = 0;  ///< of all jobs' points
};

/// On the root, as the job's last act. Writes the rows of its shard's ended points, and keeps
/// those that other shards wrote, so that no job of an array reads another's results.
SweepSummary write_sweep_summary(Sweep& sweep, const std::filesystem::path& folder);

}  // namespace switchyard
