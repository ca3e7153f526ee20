#pragma once

#include <vector>

#include "architecture/architecture.h"

namespace switchyard {

/// [place, cosines | sines] of so many angles, as the attention kernel takes them.
[[nodiscard]] std::vector<float> rope_table(const Rope& rope, std::int64_t places,
                                            std::int64_t angles);

}  // namespace switchyard
