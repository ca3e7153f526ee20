#pragma once

// What the memory estimate must know of this back end. It needs no header of CUDA's.

#include <cstdint>

namespace switchyard::kernels::cuda {

/// No GPU's `Backend::working_set` is larger.
inline constexpr std::int64_t kLargestWorkingSet = 200 << 20;
/// Nor its `Backend::least_depth`. At 800 TFLOP/s and 3 TB/s, a weight's 2 × 2048 operations take
/// as long as moving the 16 bytes with which a float32 sum is written and added to another.
inline constexpr std::int64_t kLargestLeastDepth = 2048;

/// A float32 number is the sum of so many in bf16.
inline constexpr std::int64_t kBf16Terms = 3;

/// Whether float32 weights meet bf16 tokens as bf16 terms, on the tensor cores. Otherwise the
/// tokens are widened, which for wide weights takes less memory.
constexpr bool splits_weights(std::int64_t inputs, std::int64_t outputs) {
  return inputs % 8 == 0 && outputs % 8 == 0 && kBf16Terms * outputs <= inputs;
}

/// Whether bf16 attention without a position bias keeps its scores out of memory.
constexpr bool fuses_heads(std::int64_t width) { return width == 64 || width == 128; }

}  // namespace switchyard::kernels::cuda
