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

struct DomainWindows {
  std::vector<std::int64_t> numbers;  ///< of each window's domain, in the trace
  Windows windows;
};

/// The same with a window for each domain. The trace must have domains.
[[nodiscard]] DomainWindows domain_windows(const Experiment& replay);

}  // namespace switchyard
