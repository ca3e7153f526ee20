// From a token's logits to its experts, and back. A warp takes a token.

#include <algorithm>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/row.h"

namespace switchyard::kernels::cuda {
namespace {

using std::int64_t;

/// The same on the GPU, with only the documents that these rows belong to, numbered from 0.
RouterBias staged(Call& call, const RouterBias& router_bias, Matrix logits) {
  const auto experts = static_cast<std::size_t>(logits.columns);
  RouterBias there;
  if (router_bias.bias != nullptr) there.bias = call.stage<float>({router_bias.bias, experts});
  if (logits.rows == 0 || (router_bias.mask == nullptr && router_bias.share_weight == nullptr))
    return there;

  std::vector documents(router_bias.document, router_bias.document + logits.rows);
  const std::int32_t first = *std::min_element(documents.begin(), documents.end());
  const std::size_t count = *std::max_element(documents.begin(), documents.end()) - first + 1;
  for (std::int32_t& document : documents) document -= first;
  const auto table = [&](const float* values, std::size_t width) {
    return values == nullptr ? nullptr : call.stage<float>({values + first * width, count * width});
  };
  there.document = call.stage<std::int32_t>(documents);
  there.mask = table(router_bias.mask, experts);
  there.share_weight = table(router_bias.share_weight, experts);
  there.z_weight = table(router_bias.z_weight, 1);
  return there;
}

/// A token's scores. They hold until its logits are overwritten.
struct Scores {
  float* logits;
  const float* mask;
  Score kind;
  bool is_softmax;
  Softmax softmax;
  float inverse_total = 1;

  SWITCHYARD_KERNEL Scores(Warp warp, Matrix all, int64_t row, Score score,
                           const RouterBias& router_bias)
      : logits(floats(all, row)),
        mask(router_bias.mask == nullptr
                 ? nullptr
                 : router_bias.mask + router_bias.document[row] * all.columns),
        kind(score),
        is_softmax(score == Score::softmax),
        softmax(warp, all.columns, [&](int64_t e) { return logit(e); }) {
    if (!is_softmax)
      inverse_total = 1 / warp.sum(all.columns, [&](int64_t e) { return (*this)[e]; });
    if (!softmax.finite()) inverse_total = softmax.total;
  }

  [[nodiscard]] SWITCHYARD_KERNEL float bar(int64_t e) const {
    return mask == nullptr ? 0 : mask[e];
  }
  [[nodiscard]] SWITCHYARD_KERNEL float logit(int64_t e) const { return logits[e] + bar(e); }
  SWITCHYARD_KERNEL float operator[](int64_t e) const {
    return is_softmax ? softmax(logit(e)) : element_score(kind, logit(e), softmax.top);
  }
};

/// Orders candidates by their keys, and ties by their places, the lowest first. It is never 0.
using Merit = unsigned long long;

SWITCHYARD_KERNEL Merit merit_of(float key, int64_t place) {
  const auto bits = bits_as<std::uint32_t>(key + 0.0F);  // −0 ties with +0
  return Merit{bits >> 31 != 0 ? ~bits : bits | 1U << 31} << 32 |
         ~static_cast<std::uint32_t>(place);
}

SWITCHYARD_KERNEL std::int32_t place_of(Merit merit) { return static_cast<std::int32_t>(~merit); }

template <class Of>
SWITCHYARD_KERNEL Merit best_below(Warp warp, Merit bound, int64_t n, const Of& merit) {
  return warp.highest(n, Merit{0}, [&](int64_t i) {
    const Merit own = merit(i);
    return own < bound ? own : 0;
  });
}

/// Scores each group by its best keys, and returns the least merit of those that are kept.
template <class Key>
SWITCHYARD_KERNEL Merit rank_groups(Warp warp, const Selection& selection, int64_t size,
                                    const Key& key, float* scores) {
  warp.for_each(selection.groups, [&](int64_t g) {
    float first = std::numeric_limits<float>::lowest();
    float second = first;
    for (int64_t e = g * size; e < (g + 1) * size; ++e) {
      second = std::fmax(second, std::fmin(first, key(e)));
      first = std::fmax(first, key(e));
    }
    scores[g] = size > 1 && selection.group_score == GroupScore::two_best ? first + second : first;
  });
  Merit least = ~Merit{0};
  for (int kept = 0; kept < selection.groups_kept; ++kept) {
    least = best_below(warp, least, selection.groups,
                       [&](int64_t g) { return merit_of(scores[g], g); });
  }
  return least;
}

}  // namespace

void CudaBackend::choose(Matrix logits, const Selection& selection, const RouterBias& router_bias,
                         Chosen chosen) {
  Call call(stream_);
  const auto rows = static_cast<std::size_t>(logits.rows);
  const Selection rule = selection;
  const bool limited = rule.groups_kept < rule.groups;
  const Matrix groups = scratch_[0].shape(limited ? logits.rows : 0, rule.groups, Dtype::fp32);
  // Without a bias, logits rank as their scores do, and they still differ where those tie.
  const bool biased = router_bias.bias != nullptr;
  const Matrix ranks = scratch_[1].shape(logits.rows, logits.columns, Dtype::fp32);
  const RouterBias add_loss_terms = staged(call, router_bias, logits);
  const Chosen out{call.result<std::int32_t>({chosen.expert, rows * rule.count}),
                   call.result<float>({chosen.score, rows * rule.count}),
                   call.result<float>({chosen.inverse_total, rows}),
                   call.result<float>({chosen.log_total, chosen.log_total == nullptr ? 0 : rows})};
  launch(call, logits.rows, [=] SWITCHYARD_KERNEL(Warp warp, int64_t row) {
    const Scores scores(warp, logits, row, rule.score, add_loss_terms);
    warp.once([&] {
      out.inverse_total[row] = scores.inverse_total;
      if (out.log_total != nullptr) out.log_total[row] = scores.softmax.log_total();
    });
    if (!scores.softmax.finite()) return;
    float* const p = scores.logits;
    const auto key = [&](int64_t e) {
      return p[e] + (biased ? add_loss_terms.bias[e] : 0) + scores.bar(e);
    };
    float* const rank = floats(ranks, row);
    warp.for_each(logits.columns, [&](int64_t e) {
      const float logit = scores.logit(e);
      p[e] = scores[e];
      rank[e] = biased ? key(e) : logit;
    });

    const int64_t size = logits.columns / rule.groups;
    const Merit least = limited ? rank_groups(warp, rule, size, key, floats(groups, row)) : 0;
    Merit last = ~Merit{0};
    for (int64_t at = row * rule.count; at < (row + 1) * rule.count; ++at) {
      last = best_below(warp, last, logits.columns, [&](int64_t e) {
        const bool left_out = limited && merit_of(floats(groups, row)[e / size], e / size) < least;
        return left_out ? 0 : merit_of(rank[e], e);
      });
      warp.once([&] {
        out.expert[at] = place_of(last);
        out.score[at] = p[place_of(last)];
      });
    }
  });
  call.fetch();
}

void CudaBackend::choose_backward(Matrix logits, const Selection& selection,
                                  const RouterBias& router_bias, const std::int32_t* expert,
                                  const float* grad_score) {
  Call call(stream_);
  const Selection rule = selection;
  const auto choices = static_cast<std::size_t>(logits.rows * rule.count);
  const RouterBias add_loss_terms = staged(call, router_bias, logits);
  const std::int32_t* const experts = call.stage<std::int32_t>({expert, choices});
  const float* const grads = call.stage<float>({grad_score, choices});
  launch(call, logits.rows, [=] SWITCHYARD_KERNEL(Warp warp, int64_t row) {
    const Scores p(warp, logits, row, rule.score, add_loss_terms);
    const bool balanced = add_loss_terms.share_weight != nullptr;
    const float* const c =
        balanced ? add_loss_terms.share_weight + add_loss_terms.document[row] * logits.columns
                 : nullptr;
    const float z =
        balanced ? 2 * add_loss_terms.z_weight[add_loss_terms.document[row]] * p.softmax.log_total()
                 : 0;
    // A share is pₑ/T, so the auxiliary loss gives score e the gradient (cₑ − Σⱼ cⱼpⱼ/T)/T.
    const float mean = balanced ? warp.sum(logits.columns, [&](int64_t e) { return c[e] * p[e]; }) *
                                      p.inverse_total
                                : 0;
    const int64_t first = row * rule.count;
    const float shared = warp.sum(rule.count, [&](int64_t j) {
      return experts[first + j] < 0 ? 0 : grads[first + j] * p[experts[first + j]];
    });
    warp.for_each(logits.columns, [&](int64_t e) {
      float g = balanced ? (c[e] - mean) * p.inverse_total : 0;
      for (int64_t at = first; at < first + rule.count; ++at) g += experts[at] == e ? grads[at] : 0;
      const float score = p[e];
      p.logits[e] = score * (p.is_softmax ? g - shared : g * relative_slope(rule.score, score)) +
                    z * p.softmax(p.logit(e));
    });
  });
}

void CudaBackend::add_noise(Matrix spread, Matrix noise, Matrix logits) {
  launch(Call(stream_), logits.rows, [=] SWITCHYARD_KERNEL(Warp warp, int64_t row) {
    warp.for_each(logits.columns, [&](int64_t e) {
      floats(logits, row)[e] += floats(noise, row)[e] * softplus(floats(spread, row)[e]);
    });
  });
}

void CudaBackend::add_noise_backward(Matrix spread, Matrix noise, Matrix grad_logits) {
  launch(Call(stream_), spread.rows, [=] SWITCHYARD_KERNEL(Warp warp, int64_t row) {
    warp.for_each(spread.columns, [&](int64_t e) {
      float& value = floats(spread, row)[e];
      value = sigmoid(value) * (floats(noise, row)[e] * floats(grad_logits, row)[e]);
    });
  });
}

}  // namespace switchyard::kernels::cuda
