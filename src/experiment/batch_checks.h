#pragma once

// What a batch holds beyond plain text: pairs, a teacher's predictions, and scheduled documents.

#include "experiment/experiment.h"

namespace switchyard {

void check_batches(const Experiment& experiment);
void note_batches(Experiment& experiment);

}  // namespace switchyard
