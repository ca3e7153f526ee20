#pragma once

// What happens to one element. These use only operations that IEEE 754 rounds exactly, never
// libm, so they give bitwise identical results on every processor and at every vector width.

#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/backend.h"

#ifdef __CUDACC__
#define SWITCHYARD_SCALAR __host__ __device__ __forceinline__
#else
#define SWITCHYARD_SCALAR [[gnu::always_inline]] inline
#endif

namespace switchyard::kernels {

template <class To, class From>
SWITCHYARD_SCALAR To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

SWITCHYARD_SCALAR float from_bf16(std::uint16_t x) {
  return bits_as<float>(std::uint32_t{x} << 16);
}

/// Rounds to nearest, ties to even. A NaN stays one.
SWITCHYARD_SCALAR std::uint16_t to_bf16(float x) {
  const auto bits = bits_as<std::uint32_t>(x);
  const std::uint32_t rounded = (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
  return static_cast<std::uint16_t>((bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC0U : rounded);
}

/// e^x for x ≤ 80, to about one unit in the last place; 0 below e^-80.
SWITCHYARD_SCALAR float exponential(float x) {
  // x = n·ln 2 + r. Adding 1.5·2²³ rounds n to an integer and leaves it in the low bits.
  constexpr float kRounder = 12582912.0F;
  const float shifted = std::fma(x, 1.44269504F, kRounder);
  const float n = shifted - kRounder;
  const float r = std::fma(n, 1.90465430e-9F, std::fma(n, -0.693147182F, x));
  float series = 1.0F / 5040;
  series = std::fma(series, r, 1.0F / 720);
  series = std::fma(series, r, 1.0F / 120);
  series = std::fma(series, r, 1.0F / 24);
  series = std::fma(series, r, 1.0F / 6);
  series = std::fma(series, r, 0.5F);
  series = std::fma(series, r, 1.0F);
  series = std::fma(series, r, 1.0F);
  const float value = series * bits_as<float>((bits_as<std::uint32_t>(shifted) + 127U) << 23);
  return x < -80.0F ? 0.0F : value;
}

/// ln x for a normal x > 0, to about one unit in the last place.
SWITCHYARD_SCALAR float logarithm(float x) {
  // x = m·2ⁿ with m in [√½, √2), and ln m = 2·artanh z with z = (m − 1)/(m + 1).
  const std::int32_t n = (bits_as<std::int32_t>(x) - 0x3F3504F3) >> 23;
  const auto m = bits_as<float>(bits_as<std::int32_t>(x) - n * (1 << 23));
  const float z = (m - 1) / (m + 1);
  const float square = z * z;
  const float series =
      2 + square * (2.0F / 3 + square * (0.4F + square * (2.0F / 7 + square * (2.0F / 9))));
  return z * series + static_cast<float>(n) * 0.693147182F;
}

SWITCHYARD_SCALAR float softplus(float x) {
  return (x > 0 ? x : 0) + logarithm(1 + exponential(-std::fabs(x)));
}

SWITCHYARD_SCALAR float sigmoid(float x) {
  return 1.0F / (1.0F + exponential(x < -80.0F ? 80.0F : -x));
}

/// √softplus(x), as precise for very negative x as for any other.
SWITCHYARD_SCALAR float sqrt_softplus(float x) {
  // ln(1 + t), corrected for the rounding of 1 + t.
  const float t = exponential(-std::fabs(x));
  const float sum = 1 + t;
  return std::sqrt((x > 0 ? x : 0) + (sum == 1 ? t : logarithm(sum) * (t / (sum - 1))));
}

/// A score other than the softmax, of a logit whose row's highest is `top`. It is 0 for a masked
/// expert. Where all of a row's scores would vanish, they are raised together, which keeps their
/// ratios.
SWITCHYARD_SCALAR float element_score(Score score, float x, float top) {
  constexpr float kLeastTop = -60;
  const float raised = top < kLeastTop ? x - top + kLeastTop : x;
  const float value = score == Score::sigmoid ? sigmoid(raised) : sqrt_softplus(raised);
  return x > kMasked / 2 ? value : 0;
}

/// The derivative of such a score p by its logit, divided by p.
SWITCHYARD_SCALAR float relative_slope(Score score, float p) {
  if (score == Score::sigmoid) return 1 - p;
  const float q = p * p;
  return q < 0.03F ? 0.5F - q * (0.25F - q / 12) : (1 - exponential(-q)) / (2 * q);
}

/// Whether different logits can round to this score.
SWITCHYARD_SCALAR bool is_saturated(Score score, float p) {
  return p < 1e-30F || (score == Score::sigmoid && p > 0.999F);
}

struct Gate {
  float value;
  float slope;
};

/// SiLU is x·σ(x). GELU, in the tanh form that T5 uses, is x·σ(√(8/π)·(x + 0.044715x³)).
template <Activation f>
SWITCHYARD_SCALAR Gate gate(float x) {
  constexpr float kLinear = f == Activation::geglu ? 1.59576912F : 1.0F;
  constexpr float kCubic = f == Activation::geglu ? 1.59576912F * 0.044715F : 0.0F;
  const float s = sigmoid(x * std::fma(kCubic * x, x, kLinear));
  const float inner_slope = std::fma(3 * kCubic * x, x, kLinear);
  return {x * s, std::fma(x * inner_slope, s * (1.0F - s), s)};
}

}  // namespace switchyard::kernels
