#pragma once

// Keeps the model that runs and the full model that is costed in step with each other, and with a
// preset or a config. `named` is that model, as its own file has it.

#include "checkpoint/saved_model.h"
#include "experiment/experiment.h"

namespace switchyard {

/// Whether one of `kWidthKeys` still holds beside what the user gave. With other heads than its
/// own, a decoder's attention keeps its whole width, and T5 has none of a decoder's attention.
[[nodiscard]] bool takes_width(const Experiment& experiment, const Settings::Model& named,
                               const std::string& key);

/// Once the widths of [execute] are known: where they are narrower than those of [model], so are a
/// decoder's heads, latents and dense layers, in proportion.
void fit_named_shape(Experiment& experiment, const Settings::Model& named);

/// Fills [whole]. `saved` is the model that a checkpoint or a folder gave, or null.
void derive_full_model(Experiment& experiment, const std::optional<Settings::Model>& named,
                       const SavedModel* saved);

/// Adds a note if a config states sizes of the full model that would not follow the user's keys.
void note_fixed_sizes(Experiment& experiment, std::span<const Node> config);

/// Adds a note if the model that runs is not the one that is costed.
void note_stand_in(Experiment& experiment);

/// Refuses attention that no model could have.
void check_attention(const Experiment& experiment, const AttentionShape& shape);

}  // namespace switchyard
