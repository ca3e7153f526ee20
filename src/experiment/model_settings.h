#pragma once

// The settings that follow from a language model, saved or new.

#include "checkpoint/saved_model.h"
#include "experiment/experiment.h"

namespace switchyard {

/// Whether a dense model starts from all but the experts of a sparse one.
[[nodiscard]] bool is_dense_student(const Experiment& experiment, const SavedModel& saved);

/// What a saved model decides before any preset does, unless the user has.
void inherit_gate(Experiment& experiment, const SavedModel& saved);
/// What it decides after them.
void inherit_shape(Experiment& experiment, const SavedModel& saved);
/// Once the widths are known. `saved` is null for a new model.
void derive_model(Experiment& experiment, const SavedModel* saved);

}  // namespace switchyard
