#pragma once

#include <span>
#include <vector>

#include "network/even_pattern.h"

namespace switchyard {

/// For each point, whether it alone lies far off the smooth curve of its run's other sizes, as a
/// first size that was not warmed up does. No model of the machine is needed to tell.
[[nodiscard]] std::vector<bool> lone_outliers(std::span<const Measurement> points);

}  // namespace switchyard
