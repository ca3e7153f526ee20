// Quantile balancing (Su 2026). A token's threshold is its best biased score outside the top k.
// An expert's next bias is the one with which its even share of the tokens would pass theirs.

#include "routers/built_in.h"
#include "routers/ranking.h"

namespace switchyard {
namespace {

/// The value that has `above` others above it, or the lowest.
double value_below(std::vector<double>& values, std::int64_t above) {
  const auto at = values.begin() + std::min(above, std::ssize(values) - 1);
  std::ranges::nth_element(values, at, std::greater());
  return *at;
}

}  // namespace

RouterPart quantile_balancing() {
  const auto count = [](const RouterInput& in, std::span<double> bias) {
    std::vector<double> thresholds(in.tokens);
    std::vector<double> values(in.experts);
    for (std::int32_t t = 0; t < in.tokens; ++t) {
      std::ranges::transform(in.scores_of(t), in.state, values.begin(), std::plus());
      thresholds[t] = value_below(values, in.top_k);
    }
    values.resize(in.tokens);
    for (std::int32_t e = 0; e < in.experts; ++e) {
      for (std::int32_t t = 0; t < in.tokens; ++t) values[t] = in.scores_of(t)[e] - thresholds[t];
      bias[e] = -value_below(values, std::int64_t{in.top_k} * in.tokens / in.experts);
    }
  };
  // The mean over devices. A common shift changes no choice, so it is taken out.
  const auto update = [](const RouterStep& step, std::span<float> bias) {
    const double common =
        std::accumulate(step.sums.begin(), step.sums.end(), 0.0) / static_cast<double>(bias.size());
    for (std::size_t e = 0; e < bias.size(); ++e)
      bias[e] = static_cast<float>((step.sums[e] - common) / static_cast<double>(step.batches));
  };
  return {.name = "quantile", .count = count, .update = update, .state_is_bias = true};
}

}  // namespace switchyard
