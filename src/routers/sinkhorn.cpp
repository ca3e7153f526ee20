// S-BASE (Clark et al. 2022, "Unified Scaling Laws for Routed Language Models"): the top k of
// exp(logits), once its rows and columns are scaled to give all experts an equal share.

#include <cmath>

#include "routers/built_in.h"
#include "routers/ranking.h"

namespace switchyard {
namespace {

/// Scales `plan`, [token, expert], in place. Factors kept apart from it would grow without end
/// where document pools allow no even shares.
void even_out(std::vector<std::vector<double>>& plan) {
  constexpr int kMostRounds = 200;
  constexpr double kTolerance = 1e-5;
  const auto is_used = [](double load) { return load > 1e-250; };
  std::vector<double> loads(plan.front().size());
  for (int round = 0; round < kMostRounds; ++round) {
    std::ranges::fill(loads, 0);
    for (std::vector<double>& row : plan) {
      const double scale = 1 / std::accumulate(row.begin(), row.end(), 0.0);
      for (std::size_t e = 0; e < row.size(); ++e) loads[e] += row[e] *= scale;
    }
    const double even = static_cast<double>(plan.size()) /
                        static_cast<double>(std::ranges::count_if(loads, is_used));
    double error = 0;
    for (double& load : loads) {
      if (is_used(load)) error = std::max(error, std::abs(load / even - 1));
      load = is_used(load) ? even / load : 1;
    }
    for (std::vector<double>& row : plan)
      std::ranges::transform(row, loads, row.begin(), std::multiplies());
    if (error < kTolerance) break;
  }
}

}  // namespace

RouterPart sinkhorn() {
  const auto select = [](const RouterInput& in) {
    std::vector<std::vector<double>> plan(in.tokens);
    for (std::int32_t t = 0; t < in.tokens; ++t) plan[t] = softmax_of(in.logits_of(t));
    even_out(plan);
    std::vector<Choice> choices;
    for (std::int32_t t = 0; t < in.tokens; ++t) {
      for (std::int32_t e = 0; e < in.experts; ++e) {
        if (!in.allows(t, e)) plan[t][e] = -1;
      }
      for (const std::int32_t e : highest(plan[t], in.top_k)) choices.push_back({t, e});
    }
    return choices;
  };
  return {.name = "sinkhorn", .select = select};
}

}  // namespace switchyard
