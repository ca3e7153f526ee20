// S-BASE (Clark et al. 2022, "Unified Scaling Laws for Routed Language Models"): the top k of
// exp(logits), once its rows and columns are scaled to give all experts an equal share.

#include <cmath>

#include "routers/built_in.h"
#include "routers/ranking.h"

namespace switchyard {
namespace {

/// The factors of the columns of `plan`, [token, expert].
std::vector<double> sinkhorn_factors(const std::vector<std::vector<double>>& plan) {
  constexpr int kMostRounds = 200;
  constexpr double kTolerance = 1e-5;
  const std::size_t experts = plan.front().size();
  const double even = static_cast<double>(plan.size()) / static_cast<double>(experts);
  std::vector<double> factors(experts, 1);
  for (int round = 0; round < kMostRounds; ++round) {
    std::vector<double> loads(experts);
    for (const std::vector<double>& row : plan) {
      const double scale = 1 / std::inner_product(row.begin(), row.end(), factors.begin(), 0.0);
      for (std::size_t e = 0; e < experts; ++e) loads[e] += row[e] * factors[e] * scale;
    }
    double error = 0;
    for (std::size_t e = 0; e < experts; ++e) {
      if (loads[e] < 1e-100) continue;  // no token may use it
      error = std::max(error, std::abs(loads[e] / even - 1));
      factors[e] = std::clamp(factors[e] * even / loads[e], 1e-100, 1e100);
    }
    if (error < kTolerance) break;
  }
  return factors;
}

}  // namespace

RouterPart sinkhorn() {
  const auto select = [](const RouterInput& in) {
    std::vector<std::vector<double>> plan(in.tokens);
    for (std::int32_t t = 0; t < in.tokens; ++t) plan[t] = softmax_of(in.logits_of(t));
    const std::vector<double> factors = sinkhorn_factors(plan);
    std::vector<Choice> choices;
    for (std::int32_t t = 0; t < in.tokens; ++t) {
      for (std::int32_t e = 0; e < in.experts; ++e)
        plan[t][e] = in.allows(t, e) ? plan[t][e] * factors[e] : -1;
      for (const std::int32_t e : highest(plan[t], in.top_k)) choices.push_back({t, e});
    }
    return choices;
  };
  return {.name = "sinkhorn", .select = select};
}

}  // namespace switchyard
