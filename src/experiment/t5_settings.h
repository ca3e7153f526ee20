#pragma once

// The settings that only T5 has: the blocks of its two sides, and its span corruption.

#include "experiment/experiment.h"
#include "store/corpus.h"

namespace switchyard {

/// Decides how many blocks each side has, and the tokens that start and end a text. A model
/// `is_new` if no checkpoint or folder gives its weights.
void derive_t5(Experiment& experiment, const Corpus& corpus, bool is_new);

/// Refuses what a T5 that runs cannot do.
void check_t5(const Experiment& experiment);

/// Adds a note for T5's settings where no T5 runs, and for those of a decoder where one does.
void note_t5(Experiment& experiment);

}  // namespace switchyard
