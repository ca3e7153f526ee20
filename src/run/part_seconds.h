#pragma once

#include <vector>

#include "store/result.h"

namespace switchyard {

/// [finished step, `Part`]. Where a result has the gradient all-reduce inside `network`, its
/// phase's time is taken out.
[[nodiscard]] std::vector<double> read_part_seconds(const Result& result);

}  // namespace switchyard
