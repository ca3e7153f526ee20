#pragma once

#include "experiment/experiment.h"
#include "routing/fitted_sampler.h"

namespace switchyard {

/// The fit to the experiment's trace. Counts give only the loads, and the shipped trace the rest.
/// Refuses a trace that nothing can be fitted to.
[[nodiscard]] std::shared_ptr<const RoutingFit> routing_fit(const Experiment& experiment,
                                                            kernels::Threads threads);
/// Refuses a drift that the fit cannot have. Returns what a reader should know.
[[nodiscard]] std::vector<std::string> check_fit(const Experiment& experiment,
                                                 const RoutingFit& fit);

}  // namespace switchyard
