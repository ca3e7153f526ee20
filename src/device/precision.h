#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/blocks.h"

namespace switchyard {

/// The dtype in which bytes and time are counted. `fp8` has one scale a tensor. `fp8_block` has a
/// 4-byte scale for each 128 activations and each 128 × 128 weights, and `fp4` a byte for each 16
/// values, as NVFP4 has.
enum class Precision : std::uint8_t { fp32, bf16, fp8, fp8_block, fp4 };

[[nodiscard]] inline std::vector<std::string> precision_names() {
  return {"fp32", "bf16", "fp8", "fp8-block", "fp4"};
}

[[nodiscard]] constexpr bool is_quantised(Precision precision) {
  return precision > Precision::bf16;
}

/// Of one token, with its scales.
[[nodiscard]] constexpr std::int64_t row_bytes(Precision precision, std::int64_t width) {
  switch (precision) {
    case Precision::fp32: return 4 * width;
    case Precision::bf16: return 2 * width;
    case Precision::fp8: return width;
    case Precision::fp8_block: return width + 4 * divide_up(width, 128);
    case Precision::fp4: break;
  }
  return divide_up(width, 2) + divide_up(width, 16);
}

/// Of one weight, with its share of a scale.
[[nodiscard]] constexpr double weight_bytes(Precision precision) {
  if (precision == Precision::fp8_block) return 1 + 4.0 / (128 * 128);
  return static_cast<double>(row_bytes(precision, 16)) / 16;
}

/// Activations and gradients are never kept in fewer than 16 bits.
[[nodiscard]] constexpr double activation_bytes(Precision precision) {
  return precision == Precision::fp32 ? 4 : 2;
}

}  // namespace switchyard
