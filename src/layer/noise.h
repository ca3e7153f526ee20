#pragma once

// The random factors of training. Each belongs to a device's token, wherever that is computed.

#include <span>

#include "layer/dispatcher.h"

namespace switchyard {

/// Fills the rows of this rank's tokens with U(1 − ε, 1 + ε).
void draw_jitter(const ExecutionContext& exec, const LayerSpec& spec, Pass pass,
                 kernels::Matrix out);
/// The same with N(0, 1).
void draw_normal(const ExecutionContext& exec, const LayerSpec& spec, Pass pass,
                 kernels::Matrix out);
/// Fills the rows of the experts with 0, with probability `rate`, or 1 / (1 − rate).
void draw_dropout(const ExecutionContext& exec, const LayerSpec& spec, Pass pass, double rate,
                  std::span<const Origin> origins, kernels::Matrix out);

}  // namespace switchyard
