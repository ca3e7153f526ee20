#include "routing/balance.h"

#include <algorithm>
#include <limits>

namespace switchyard {
namespace {

constexpr std::size_t kDevices = 0;
constexpr std::size_t kLocal = 1;
constexpr std::size_t kCounts = 2;

/// A device adds at most 1, so 2²⁰ devices fit in 63 bits.
constexpr double kOne = 0x1p42;

// NOLINTNEXTLINE(bugprone-incorrect-roundings): never negative, and far cheaper than llround
std::int64_t fixed(double fraction) { return static_cast<std::int64_t>(fraction * kOne + 0.5); }

}  // namespace

BalanceSums::BalanceSums(std::int32_t experts)
    : experts_(experts), words_(kCounts + 2 * std::size_t(experts)) {}

void BalanceSums::clear() { std::ranges::fill(words_, 0); }

void BalanceSums::add_device(const Assignments& asked, std::span<const double> score_sums) {
  const std::int32_t real = asked.real_tokens(0, asked.tokens);
  if (real == 0) return;
  const double per_token = 1.0 / real;
  double chosen_scores = 0;
  std::int64_t choices = 0;
  for (std::int32_t i = 0; i < asked.size(); ++i) {
    if (asked.state[i] == State::absent) continue;
    ++choices;
    ++words_[kCounts + asked.column(i)];
    chosen_scores += score_sums[asked.column(i)];
  }
  ++words_[kDevices];
  words_[kLocal] +=
      fixed(chosen_scores * per_token / static_cast<double>(std::max<std::int64_t>(1, choices)));
  for (std::int32_t e = 0; e < experts_; ++e) {
    words_[kCounts + experts_ + e] += fixed(score_sums[e] * per_token);
  }
}

double BalanceSums::local() const {
  if (words_[kDevices] == 0) return std::numeric_limits<double>::quiet_NaN();
  return experts_ * (static_cast<double>(words_[kLocal]) / kOne) /
         static_cast<double>(words_[kDevices]);
}

double BalanceSums::global() const {
  if (words_[kDevices] == 0) return std::numeric_limits<double>::quiet_NaN();
  double choices = 0;
  double products = 0;
  for (std::int32_t e = 0; e < experts_; ++e) {
    const auto count = static_cast<double>(words_[kCounts + e]);
    choices += count;
    products += count * (static_cast<double>(words_[kCounts + experts_ + e]) / kOne);
  }
  return experts_ * products / std::max(1.0, choices) / static_cast<double>(words_[kDevices]);
}

}  // namespace switchyard
