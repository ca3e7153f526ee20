#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/functions.h"

namespace switchyard {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// How much of the scaling the j-th angle gets, which unscaled makes `turns` from place to place.
/// An angle that turns often within the original context gets none, and a slow one all.
double scaled_share(const Rope& rope, std::int64_t j, std::int64_t angles, double turns) {
  const auto between = [](double x, double none, double all) {
    return std::clamp((x - none) / (all - none), 0.0, 1.0);
  };
  if (rope.scaling == RopeScaling::linear) return 1;
  if (rope.scaling == RopeScaling::llama3)
    return between(turns * rope.original_length, rope.fast_turns, rope.slow_turns);
  // YaRN (Peng et al. 2023) blends by the angle's number, between whole ones.
  const auto count = static_cast<double>(angles);
  const auto number_of = [&](double in_context) {
    return count * logarithm(rope.original_length / (in_context * kTurn)) / logarithm(rope.base);
  };
  const double first = std::max(std::floor(number_of(rope.fast_turns)), 0.0);
  const double last = std::min(std::ceil(number_of(rope.slow_turns)), 2 * count - 1);
  return between(static_cast<double>(j), first, first == last ? last + 0.001 : last);
}

}  // namespace

std::vector<float> rope_table(const Rope& rope, std::int64_t places, std::int64_t angles) {
  std::vector<float> table(2 * angles * places);
  for (std::int64_t j = 0; j < angles; ++j) {
    double turns = power(rope.base, -static_cast<double>(j) / static_cast<double>(angles)) / kTurn;
    if (rope.scaling != RopeScaling::none)
      turns *= 1 - scaled_share(rope, j, angles, turns) * (1 - 1 / rope.factor);
    for (std::int64_t place = 0; place < places; ++place) {
      const double angle = static_cast<double>(place) * turns;
      float* const cosine = &table[2 * angles * place + j];
      *cosine = static_cast<float>(rope.magnitude * cosine_of_turns(angle));
      cosine[angles] = static_cast<float>(rope.magnitude * cosine_of_turns(angle - 0.25));
    }
  }
  return table;
}

}  // namespace switchyard
