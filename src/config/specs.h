#pragma once

// What each part of the program takes from the settings.

#include "config/architectures.h"
#include "config/settings.h"
#include "simulator/full_model.h"

namespace switchyard {

/// The most experts that a token chooses on average, as far as the settings tell.
[[nodiscard]] double most_choices(const Settings& settings);

/// The most devices that one device's routed tokens can be for.
[[nodiscard]] double most_peers(const Settings& settings);

/// Without its libraries.
[[nodiscard]] CostSpec cost_spec(const Settings& settings, const Topology& topology);
/// A modelled time of these settings on the topology named `machine`, to rank among others.
[[nodiscard]] Contender contender(const Settings& settings, const std::string& machine,
                                  const ErrorBudget& budget);
/// The step of one whole job over that of another, each on the topology of that name.
[[nodiscard]] Estimate job_ratio(const Settings& a, const std::string& a_machine,
                                 const FullModelStep& a_step, const Settings& b,
                                 const std::string& b_machine, const FullModelStep& b_step);
/// What the layers need, but for their `learning`.
[[nodiscard]] LayerSpec layer_spec(const Settings& settings, std::int32_t node_size);
[[nodiscard]] Learning learning_of(const Settings& settings, const Topology& topology);
[[nodiscard]] ModelSpec model_spec(const Settings& settings, const LayerSpec& layer,
                                   std::int32_t vocabulary);
[[nodiscard]] Sequences sequences_of(const Corpus& corpus, const Settings& settings,
                                     std::int32_t tokens_per_device);

/// A router's entry in `routing.code_hash`.
[[nodiscard]] std::string code_hash_of(const RouterPart& part);

}  // namespace switchyard
