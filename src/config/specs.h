#pragma once

// What each part of the program takes from the settings.

#include "config/architectures.h"
#include "config/settings.h"

namespace switchyard {

/// The most devices that one device's routed tokens can be for.
[[nodiscard]] double most_peers(const Settings& settings);

/// Without its libraries.
[[nodiscard]] CostSpec cost_spec(const Settings& settings, const Topology& topology);
[[nodiscard]] FullModel full_model_of(const Settings& settings, const CostSpec& spec,
                                      const Network& network);
/// A modelled time of these settings on the topology named `machine`, to rank among others.
[[nodiscard]] Contender contender(const Settings& settings, const std::string& machine,
                                  const ErrorBudget& budget);
/// What the layers need, but for their `learning`.
[[nodiscard]] LayerSpec layer_spec(const Settings& settings, std::int32_t node_size);
[[nodiscard]] Learning learning_of(const Settings& settings, const Topology& topology);
[[nodiscard]] ModelSpec model_spec(const Settings& settings, const LayerSpec& layer,
                                   std::int32_t vocabulary);
[[nodiscard]] Sequences sequences_of(const Corpus& corpus, const Settings& settings);

}  // namespace switchyard
