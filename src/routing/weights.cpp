#include "routing/weights.h"

namespace switchyard {
namespace {

bool in_total(State state, Normalize normalize) {
  return normalize == Normalize::before ? state != State::absent
                                        : normalize == Normalize::after && is_served(state);
}

/// What the scores of the token whose choices start at `first` are divided by.
float divisor(const Assignments& a, std::int32_t first, Normalize normalize) {
  float total = 0;
  for (std::int32_t i = first; i < first + a.width; ++i) {
    if (in_total(a.state[i], normalize)) total += a.score[i];
  }
  return total > 0 ? total : 1;
}

}  // namespace

void weigh(const Assignments& assignments, Weighting weighting, std::span<float> weight) {
  const Assignments& a = assignments;
  const auto scale = static_cast<float>(weighting.scale);
  for (std::int32_t first = 0; first < a.size(); first += a.width) {
    const float total = divisor(a, first, weighting.normalize);
    for (std::int32_t i = first; i < first + a.width; ++i) {
      weight[i] = is_served(a.state[i]) ? a.score[i] / total * scale : 0;
    }
  }
}

void weigh_backward(const Assignments& assignments, Weighting weighting,
                    std::span<const float> grad_weight, std::span<float> grad_score) {
  const Assignments& a = assignments;
  const auto scale = static_cast<float>(weighting.scale);
  for (std::int32_t first = 0; first < a.size(); first += a.width) {
    // wᵢ = c·sᵢ/N, so ∂/∂sⱼ = (c/N)·(gⱼ − Σᵢ gᵢ·sᵢ/N), the sum only if sⱼ is part of N.
    const float total = divisor(a, first, weighting.normalize);
    float through_total = 0;
    for (std::int32_t i = first; i < first + a.width; ++i) {
      if (is_served(a.state[i])) through_total += grad_weight[i] * (a.score[i] / total);
    }
    for (std::int32_t i = first; i < first + a.width; ++i) {
      const float direct = is_served(a.state[i]) ? grad_weight[i] : 0;
      const float indirect = in_total(a.state[i], weighting.normalize) ? through_total : 0;
      grad_score[i] = (direct - indirect) / total * scale;
    }
  }
}

void skip_second_choices(double threshold, RandomStream stream, Assignments& assignments) {
  Assignments& a = assignments;
  if (a.width < 2) return;
  for (std::int32_t second = 1; second < a.size(); second += a.width) {
    // Padding draws no number, so adding some changes nothing for the other tokens.
    if (a.state[second] != State::wanted) continue;
    const double first_two = double{a.score[second - 1]} + a.score[second];
    if (stream.uniform() * threshold * first_two >= a.score[second]) {
      a.state[second] = State::skipped;
    }
  }
}

}  // namespace switchyard
