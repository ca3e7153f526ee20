// The kernels that drive the tensor cores themselves. Only scripts/gpu-check, on a real GPU, runs
// them.

#include "gpu/simulator.h"
#include "kernels/cuda/fused_attention.h"
#include "kernels/cuda/hopper_gemm.h"

namespace switchyard::kernels::cuda {

void multiply_on_hopper(Call& /*call*/, const GemmKind& /*kind*/, Span<const Gemm> /*gemms*/) {
  simulator::require(false, "only a Hopper runs its own kernels");
}

void attend_fused(Call& /*call*/, const Attending& /*in*/, Matrix /*out*/) {
  simulator::require(false, "attention is not fused");
}

void attend_fused_backward(Call& /*call*/, const Attending& /*in*/, Matrix /*grad_out*/,
                           const AttendingGradients& /*grad*/, Tensor& /*scratch*/) {
  simulator::require(false, "attention is not fused");
}

}  // namespace switchyard::kernels::cuda
