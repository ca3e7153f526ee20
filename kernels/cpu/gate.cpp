// From a token's logits to its experts, and back.

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/rows.h"
#include "kernels/scalar.h"

namespace switchyard::kernels::cpu {
namespace {

/// Below any key, also a masked expert's.
constexpr float kExcluded = std::numeric_limits<float>::lowest();

/// Excludes all keys but those of the groups that score highest (DeepSeek).
void limit_groups(const VectorCode& code, std::int64_t experts, const Selection& selection,
                  float* group_scores, float* keys) {
  const std::int64_t size = experts / selection.groups;
  for (std::int64_t g = 0; g < selection.groups; ++g) {
    float first = kExcluded;
    float second = kExcluded;
    for (std::int64_t e = g * size; e < (g + 1) * size; ++e) {
      second = std::max(second, std::min(first, keys[e]));
      first = std::max(first, keys[e]);
    }
    group_scores[g] =
        size > 1 && selection.group_score == GroupScore::two_best ? first + second : first;
  }
  for (int kept = 0; kept < selection.groups_kept; ++kept) {
    group_scores[code.best(group_scores, selection.groups)] = kExcluded;
  }
  for (std::int64_t g = 0; g < selection.groups; ++g) {
    if (group_scores[g] != kExcluded) std::fill_n(keys + g * size, size, kExcluded);
  }
}

/// One row of logits, turned into scores in place.
struct Scored {
  const float* mask = nullptr;
  float* scores = nullptr;
  float* softmax = nullptr;  ///< with sigmoid scores, only if there is a `spare` to hold it
  float inverse_total = 1;
  float log_total = 0;

  Scored(const VectorCode& code, Matrix logits, std::int64_t row, Score score,
         const RouterBias& router_bias, float* spare)
      : scores(floats(logits.row(row))), softmax(score == Score::softmax ? scores : spare) {
    const std::int64_t n = logits.columns;
    if (router_bias.mask != nullptr) {
      mask = router_bias.mask + router_bias.document[row] * n;
      code.add(scores, mask, n, scores);
    }
    if (softmax != nullptr) {
      if (softmax != scores) std::copy_n(scores, n, softmax);
      log_total = code.softmax(softmax, n, 1);
      if (std::isnan(log_total)) inverse_total = log_total;
    }
    if (score != Score::softmax) inverse_total = code.element_scores(score, scores, n);
  }
};

}  // namespace

void CpuBackend::choose(Matrix logits, const Selection& selection, const RouterBias& router_bias,
                        Chosen chosen) {
  const std::int64_t experts = logits.columns;
  const bool limited = selection.groups_kept < selection.groups;
  for_each_row(logits, [&](std::int64_t i, const Rows& rows) {
    float* const unrounded = rows.spare(2);
    std::copy_n(floats(logits.row(i)), experts, unrounded);
    const Scored row(code_, logits, i, selection.score, router_bias,
                     chosen.log_total != nullptr ? rows.spare(0) : nullptr);
    chosen.inverse_total[i] = row.inverse_total;
    if (chosen.log_total != nullptr) chosen.log_total[i] = row.log_total;
    if (std::isnan(row.inverse_total)) return;

    float* keys = row.scores;
    for (const float* offset : {router_bias.bias, row.mask}) {
      if (offset == nullptr) continue;
      code_.add(keys, offset, experts, rows.spare(0));
      keys = rows.spare(0);
    }
    if (limited) {
      if (keys == row.scores) keys = std::copy_n(keys, experts, rows.spare(0)) - experts;
      limit_groups(code_, experts, selection, rows.spare(1), keys);
    }
    std::int32_t* const expert = chosen.expert + i * selection.count;
    float* const score = chosen.score + i * selection.count;
    for (int j = 0; j < selection.count; ++j) {
      expert[j] = static_cast<std::int32_t>(code_.best(keys, experts));
      // Without a bias, logits rank as their scores do, and they still differ where those tie.
      if (router_bias.bias == nullptr && keys != unrounded &&
          is_saturated(selection.score, row.scores[expert[j]])) {
        for (std::int64_t e = 0; e < experts; ++e) {
          if (keys[e] <= kMasked) unrounded[e] = keys[e];
        }
        keys = unrounded;
        expert[j] = static_cast<std::int32_t>(code_.best(keys, experts));
      }
      score[j] = row.scores[expert[j]];
      keys[expert[j]] = kExcluded;
    }
    for (int j = 0; j < selection.count; ++j) row.scores[expert[j]] = score[j];
  });
}

void CpuBackend::choose_backward(Matrix logits, const Selection& selection,
                                 const RouterBias& router_bias, const std::int32_t* expert,
                                 const float* grad_score) {
  const std::int64_t experts = logits.columns;
  const bool softmax = selection.score == Score::softmax;
  const bool balanced = router_bias.share_weight != nullptr;
  for_each_row(logits, [&](std::int64_t i, const Rows& rows) {
    const Scored row(code_, logits, i, selection.score, router_bias,
                     balanced ? rows.spare(1) : nullptr);
    float* const p = row.scores;
    const std::int32_t* const chosen = expert + i * selection.count;
    // Softmax: ∂/∂zₑ = pₑ·(gₑ − Σⱼ gⱼpⱼ). Others: gₑ·∂pₑ/∂zₑ. Only chosen experts have a g.
    float* const own = rows.spare(0);
    float shared = 0;
    for (int j = 0; j < selection.count; ++j) {
      if (chosen[j] < 0) continue;
      const float score = p[chosen[j]];
      own[j] = grad_score[i * selection.count + j] *
               (softmax ? score : score * relative_slope(selection.score, score));
      shared += own[j];
    }
    if (balanced) {
      // A share is pₑ/T, so its gₑ is (cₑ − Σⱼ cⱼpⱼ/T)/T. logsumexp has the softmax as its
      // gradient.
      const float* const c = router_bias.share_weight + router_bias.document[i] * experts;
      const float mean = code_.dot(c, p, experts) * row.inverse_total;
      const float z = 2 * router_bias.z_weight[router_bias.document[i]] * row.log_total;
      for (std::int64_t e = 0; softmax && e < experts; ++e) p[e] *= c[e] - (mean + shared - z);
      for (std::int64_t e = 0; !softmax && e < experts; ++e) {
        p[e] = (c[e] - mean) * row.inverse_total * p[e] * relative_slope(selection.score, p[e]) +
               z * row.softmax[e];
      }
    } else {
      code_.scale(p, softmax ? -shared : 0.0F, experts, p);
    }
    for (int j = 0; j < selection.count; ++j) {
      if (chosen[j] >= 0) p[chosen[j]] += own[j];
    }
  });
}

void CpuBackend::add_noise(Matrix spread, Matrix noise, Matrix logits) {
  for_each_row(logits, [&](std::int64_t i, const Rows& /*unused*/) {
    for (std::int64_t e = 0; e < logits.columns; ++e) {
      floats(logits.row(i))[e] += floats(noise.row(i))[e] * softplus(floats(spread.row(i))[e]);
    }
  });
}

void CpuBackend::add_noise_backward(Matrix spread, Matrix noise, Matrix grad_logits) {
  for_each_row(spread, [&](std::int64_t i, const Rows& /*unused*/) {
    float* const row = floats(spread.row(i));
    for (std::int64_t e = 0; e < spread.columns; ++e) {
      row[e] = sigmoid(row[e]) * (floats(noise.row(i))[e] * floats(grad_logits.row(i))[e]);
    }
  });
}

}  // namespace switchyard::kernels::cpu
