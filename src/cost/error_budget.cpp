#include "cost/error_budget.h"

#include <cmath>

#include "core/functions.h"

namespace switchyard {
namespace {

/// By source: the errors of one model at two times correlate by 1 / (1 + |ln of their ratio| /
/// this). Kernels change their tiles from one size to the next, and links do not.
/// docs/reference/validation.md holds these against measurements.
constexpr std::array<double, kErrorSourceNames.size()> kCorrelationLengths = {0.2, 0.2, 0.2, 0.7,
                                                                              0.7};

/// What the range of one part does to the total.
Spread effect_of(const Estimate& part, double total) {
  if (part.value == 0) return {};
  const double rest = total - part.value;
  return {logarithm(total / (rest + part.low())), logarithm((rest + part.high()) / total)};
}

}  // namespace

Estimate ErrorBudget::total() const {
  Estimate sum;
  for (const Estimate& part : parts) sum.value += part.value;
  for (const Estimate& part : parts) sum.spread = sum.spread.with(effect_of(part, sum.value));
  return sum;
}

ErrorBudget ErrorBudget::scaled_to(double seconds) const {
  const double now = total().value;
  return now > 0 ? seconds / now * *this : *this;
}

ErrorBudget& ErrorBudget::operator+=(const ErrorBudget& other) {
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] += other.parts[i];
  return *this;
}

Estimate time_ratio(const Contender& a, const Contender& b) {
  const double first = a.budget.total().value;
  const double second = b.budget.total().value;
  double variance = 0;
  for (std::size_t i = 0; i < a.models.size(); ++i) {
    const Estimate& ours = a.budget.parts[i];
    const Estimate& theirs = b.budget.parts[i];
    const auto size = [](Spread effect) { return (effect.below + effect.above) / 2; };
    const double x = size(effect_of(ours, first));
    const double y = size(effect_of(theirs, second));
    // The same model gives the same error for the same time.
    if (a.models[i] == b.models[i] && ours.value == theirs.value) {
      variance += (x - y) * (x - y);
      continue;
    }
    const double correlation =
        a.models[i] == b.models[i] && x * y > 0
            ? 1 / (1 + std::abs(logarithm(ours.value / theirs.value)) / kCorrelationLengths[i])
            : 0;
    variance += (x - y) * (x - y) + 2 * (1 - correlation) * x * y;
  }
  return {first / second, Spread::even(std::sqrt(variance))};
}

}  // namespace switchyard
