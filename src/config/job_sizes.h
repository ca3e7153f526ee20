#pragma once

// From the settings of a whole job to the part of it that is routed, and to the simulator's terms.

#include "config/settings.h"

namespace switchyard {

/// The job's, not that of a routed device's part.
[[nodiscard]] std::int32_t sequence_length_of(const Settings& settings);
/// Of one micro-batch, or with two-batch overlap of its half, on the devices that share its
/// sequences.
[[nodiscard]] std::int64_t micro_batch_tokens(const Settings& settings);
/// The real ones of a routed device, on average. Less than it has room for where they do not
/// divide.
[[nodiscard]] double routed_tokens(const Settings& settings);
/// How many layers to route under even routing. They are alike, unless a group has so few tokens
/// that chance decides which experts get one more.
[[nodiscard]] std::int32_t even_layers(const Settings& settings);

/// Of the mean device under a scheduler, which keeps room for `batch.imbalance` more.
[[nodiscard]] std::int32_t scheduled_sequences(const Settings& settings);
/// What a device takes from a corpus or a trace for each batch: all that it has room for, or under
/// a scheduler those sequences.
[[nodiscard]] std::int32_t tokens_read(const Settings& settings);

/// With a workload, fills `job` if it is empty, and makes the members of those names the sizes of
/// what is routed.
void narrow_to_routed(Settings& settings);
/// The machine as the routed devices see it.
[[nodiscard]] Topology routed_topology(const Settings& settings, const Topology& machine);

[[nodiscard]] JobSpec job_spec(const Settings& settings, const CostSpec& cost);

}  // namespace switchyard
