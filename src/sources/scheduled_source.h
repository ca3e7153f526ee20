#pragma once

#include "experiment/experiment.h"
#include "layer/execution_context.h"
#include "routing/source.h"

namespace switchyard {

/// The routing of a sampler or a trace, with its sequences where the scheduler sends them.
[[nodiscard]] std::unique_ptr<Source> scheduled_source(std::unique_ptr<Source> plain,
                                                       const Experiment& experiment,
                                                       const ExecutionContext& exec);

}  // namespace switchyard
