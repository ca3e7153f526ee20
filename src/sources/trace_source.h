#pragma once

#include <memory>
#include <string>
#include <vector>

#include "experiment/experiment.h"
#include "routing/source.h"

namespace switchyard {

/// How many layers of a trace that comes round again are in memory at a time.
[[nodiscard]] std::int64_t cached_layers(std::int64_t tokens, std::int64_t layers,
                                         std::int64_t width);

/// Replays a trace's ids, routes its logits again, or samples from its counts.
[[nodiscard]] std::unique_ptr<Source> trace_source(const Experiment& experiment);
/// That of a trace of logits.
[[nodiscard]] std::unique_ptr<Source> logit_source(const Experiment& experiment);

/// Reads all of the trace that the experiment will use, and refuses the first value out of range.
/// Returns notes for the result.
[[nodiscard]] std::vector<std::string> check_trace(const Experiment& experiment);

}  // namespace switchyard
