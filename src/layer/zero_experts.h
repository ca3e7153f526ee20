#pragma once

// Zero-computation experts (MoE++, LongCat-Flash): each returns its input, on the token's device.

#include "layer/workspace.h"

namespace switchyard {

/// Adds each token's normed input, times the weights of its zero-computation experts, to `out`.
void add_zero_experts(kernels::Backend& backend, const Saved& saved, Workspace& work,
                      kernels::Matrix out);
/// Adds to `grad_normed`, and writes those experts' entries of `work.grad_weight`.
void zero_experts_backward(kernels::Backend& backend, const Saved& saved, Workspace& work,
                           kernels::Matrix grad, kernels::Matrix grad_normed);

}  // namespace switchyard
