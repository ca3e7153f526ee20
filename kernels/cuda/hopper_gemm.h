#pragma once

#include "kernels/cuda/blas.h"

namespace switchyard::kernels::cuda {

/// A list of GEMMs of any sizes, as one kernel for compute capability 9.0. The factors are bf16,
/// at most one of them is transposed, and every row begins on a 16-byte boundary.
void multiply_on_hopper(Call& call, const GemmKind& kind, Span<const Gemm> gemms);

}  // namespace switchyard::kernels::cuda
