#pragma once

#include "analysis/summary.h"
#include "store/result.h"

namespace switchyard {

[[nodiscard]] Training read_training(const Result& result, const Settings& settings);

}  // namespace switchyard
