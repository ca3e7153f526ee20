#pragma once

#include <cstdint>
#include <span>

#include "core/random.h"
#include "routing/assignments.h"

namespace switchyard {

/// Over which experts a token's weights sum to 1: none, the chosen (before drops), the kept
/// (after).
enum class Normalize : std::uint8_t { none, before, after };

/// How scores become the weights of the experts' outputs.
struct Weighting {
  Normalize normalize = Normalize::none;
  double scale = 1;
};

/// The weight of each assignment; 0 unless it is served.
void weigh(const Assignments& assignments, Weighting weighting, std::span<float> weight);

/// The gradients of the scores from those of the weights, which count only where served.
/// The two may be the same.
void weigh_backward(const Assignments& assignments, Weighting weighting,
                    std::span<const float> grad_weight, std::span<float> grad_score);

/// GShard: asks for a token's second choice with probability min(1, g₂/threshold), where g₂ is its
/// share of the first two scores.
void skip_second_choices(double threshold, RandomStream stream, Assignments& assignments);

}  // namespace switchyard
