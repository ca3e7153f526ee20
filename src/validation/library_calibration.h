#pragma once

#include "validation/cross_validation.h"

namespace switchyard {

/// Fits those of a library's constants that are not 0 to `report`'s points, and fills the report.
/// What the points say nothing about stays as `start` has it.
[[nodiscard]] Library calibrate_library(const Library& start, ConstantsReport& report);

}  // namespace switchyard
