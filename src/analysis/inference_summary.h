#pragma once

#include "analysis/summary.h"
#include "store/result.h"

namespace switchyard {

[[nodiscard]] Inference read_inference(const Result& result);

}  // namespace switchyard
