#pragma once

// Attention whose scores stay in registers. All matrices are aligned bf16, the heads have a width
// that `fuses_heads`, and there is neither RoPE nor a bias.

#include "kernels/cuda/stream.h"
#include "kernels/tensor.h"

namespace switchyard::kernels::cuda {

void attend_fused(Call& call, const Attending& in, Matrix out);
void attend_fused_backward(Call& call, const Attending& in, Matrix grad_out,
                           const AttendingGradients& grad, Tensor& scratch);

}  // namespace switchyard::kernels::cuda
