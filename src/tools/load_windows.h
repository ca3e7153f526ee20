#pragma once

// The loads of each span of time, or kind of text, from which a placement learns how they drift.

#include <vector>

#include "experiment/experiment.h"
#include "store/trace.h"

namespace switchyard {

/// [layer][window][expert]
using Windows = std::vector<std::vector<std::vector<double>>>;

/// Adds the first `steps` in up to `most` runs, each count times `weight`.
void add_windows(const Counts& counts, std::int64_t steps, std::int64_t most, double weight,
                 Windows& windows);

/// Of the tokens that a replay may use: runs of whole documents, apart for each domain.
[[nodiscard]] Windows trace_windows(const Experiment& replay);

}  // namespace switchyard
