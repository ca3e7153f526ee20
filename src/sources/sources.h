#pragma once

#include <memory>
#include <string>

#include "experiment/experiment.h"
#include "layer/execution_context.h"
#include "routing/source.h"

namespace switchyard {

/// Null where the layers have routers of their own.
[[nodiscard]] std::unique_ptr<Source> make_source(const Experiment& experiment,
                                                  const ExecutionContext& exec);

/// Where an experiment's routing comes from, for the head of a table.
[[nodiscard]] std::string describe_source(const Settings& settings);

}  // namespace switchyard
