#include "validation/expert_loads.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/functions.h"
#include "core/random.h"

namespace switchyard {
namespace {

/// Choice j of token t is expert (t + j·s) mod E, with s = ⌈E/k⌉. Fewer than s tokens are spread
/// over the s places.
std::vector<double> balanced_load(const ExpertsBenchmark& b, std::int32_t own) {
  const std::int64_t stride = divide_up(b.experts, b.top_k);
  const std::int64_t rounds = b.tokens / b.experts;
  std::vector<double> rows(own, static_cast<double>(rounds * b.top_k));
  for (std::int64_t t = 0; t < b.tokens % b.experts; ++t) {
    const std::int64_t place = b.tokens < stride ? t * stride / b.tokens : t;
    for (std::int64_t j = 0; j < b.top_k; ++j) {
      if (const std::int64_t expert = (place + j * stride) % b.experts; expert < own)
        ++rows[expert];
    }
  }
  return rows;
}

/// Adds `more` rows, each to the emptiest expert.
void fill_emptiest(std::vector<double>& rows, double more) {
  std::ranges::sort(rows);
  std::size_t low = 1;
  double sum = more + rows.front();
  while (low < rows.size() && sum >= static_cast<double>(low) * rows[low]) sum += rows[low++];
  const double level = std::floor(sum / static_cast<double>(low));
  for (std::size_t i = 0; i < low; ++i)
    rows[i] = level + (static_cast<double>(i) < sum - level * static_cast<double>(low) ? 1 : 0);
}

/// Each expert's weight has a density ∝ x^−skew. The weights become whole rows, at most one a
/// token, and what is then missing or too much is dealt to the GPUs in turn. The busiest is timed.
std::vector<double> power_law_load(const ExpertsBenchmark& b, RandomStream& random) {
  const double all = 1.0 * b.tokens * b.top_k;
  const double least = all > b.experts ? 1 : 0.01;
  const double most = all > b.experts ? 0.8 * b.tokens : 2;
  const double e = 1 - b.skew;
  const double first = power(least, e), last = power(most, e);
  std::vector<double> rows(b.experts);
  for (double& own : rows) {
    const double u = random.uniform();
    own = std::abs(e) < 1e-6 ? least * power(most / least, u)
                             : power(first + u * (last - first), 1 / e);
  }
  const double weights = std::accumulate(rows.begin(), rows.end(), 0.0);
  for (double& own : rows) own = std::min<double>(std::round(own / weights * all), b.tokens);
  const double missing = all - std::accumulate(rows.begin(), rows.end(), 0.0);

  const Blocks gpus{b.experts, b.ep};
  const auto of = [&](std::int32_t gpu) {
    return std::span(rows).subspan(gpus.first(gpu), gpus.size(gpu));
  };
  const auto dealt = [&](std::int32_t gpu) {
    return std::copysign(std::max(0.0, std::ceil((std::abs(missing) - gpu) / b.ep)), missing);
  };
  std::int32_t busiest = 0;
  double most_rows = -1;
  for (std::int32_t gpu = 0; gpu < b.ep; ++gpu) {
    const double sum = std::accumulate(of(gpu).begin(), of(gpu).end(), dealt(gpu));
    if (sum > most_rows) busiest = gpu, most_rows = sum;
  }
  // To take from the fullest is to fill the emptiest of the negated rows.
  const double sign = missing < 0 ? -1 : 1;
  std::vector<double> own(of(busiest).begin(), of(busiest).end());
  for (double& one : own) one *= sign;
  fill_emptiest(own, std::abs(dealt(busiest)));
  for (double& one : own) one = std::max(0.0, sign * one);
  return own;
}

}  // namespace

std::vector<std::vector<double>> benchmark_loads(const ExpertsBenchmark& benchmark) {
  if (benchmark.skew == 0)
    return {balanced_load(benchmark, Blocks{benchmark.experts, benchmark.ep}.size(0))};
  // Few experts vary more from draw to draw.
  std::vector<std::vector<double>> draws(std::clamp(16384 / benchmark.experts, 1, 256));
  RandomStream random(0, Purpose::sampler);
  for (std::vector<double>& rows : draws) rows = power_law_load(benchmark, random);
  return draws;
}

}  // namespace switchyard
