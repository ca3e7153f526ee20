#pragma once

// A sweep's summary.csv.

#include "analysis/summary.h"
#include "run/sweep.h"

namespace switchyard {

/// Refuses a summary.csv in the folder that no sweep wrote, unless it may be replaced.
void check_sweep_summary(const std::filesystem::path& folder, bool replace);

/// On the root. Writes it for the points that have ended, in any job, and returns their figures.
std::vector<Summary> write_sweep_summary(Sweep& sweep, const std::filesystem::path& folder);

}  // namespace switchyard
