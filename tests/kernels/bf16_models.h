#pragma once

// The native kernels on software models of their instructions, so that any processor tests them.
// The models follow the pseudocode of Intel's manual, volume 2.

#include "kernels/cpu/native_code.h"

namespace switchyard::testing {

extern const kernels::cpu::NativeCode kModelledAvx512, kModelledAmx;

}  // namespace switchyard::testing
