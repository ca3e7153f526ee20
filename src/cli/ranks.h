#pragma once

// Commands that run on several ranks.

#include <functional>

#include "cli/options.h"
#include "config/unresolved.h"
#include "run/job.h"

namespace switchyard::cli {

/// Collective, after the last command.
void leave_ranks();

/// Starts the ranks, and runs `command` on each. An error ends them all, and the root prints it.
int with_ranks(Usage usage, Arguments arguments,
               const std::function<void(const Options&, const Job&)>& command);

/// The same with the options that describe a job, and the experiment that the command line names.
int on_all_ranks(Usage usage, Arguments arguments,
                 const std::function<void(const Options&, const Job&, UnresolvedConfig)>& command);

}  // namespace switchyard::cli
