#pragma once

#include "validation/cross_validation.h"

namespace switchyard {

/// Fits each kernel and dtype that `report`'s points have, and fills the report. With
/// `across_machines`, one set of constants serves all, and whole machines are left out to test it.
[[nodiscard]] KernelFits calibrate_kernels(ConstantsReport& report, bool across_machines);

}  // namespace switchyard
