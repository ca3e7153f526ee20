#pragma once

// The range of a time that several models add up to, and of the ratio of two such times.

#include <array>
#include <string>
#include <string_view>

#include "core/estimate.h"

namespace switchyard {

/// Models that were fitted apart, and whose errors are taken to be independent.
enum class ErrorSource : std::uint8_t { experts, dense, attention, exchange, collectives };
inline constexpr std::array<std::string_view, 5> kErrorSourceNames = {
    "experts", "dense", "attention", "exchange", "collectives"};

/// A time, by the model that each part of it comes from.
struct ErrorBudget {
  std::array<Estimate, kErrorSourceNames.size()> parts{};

  [[nodiscard]] Estimate& operator[](ErrorSource source) { return parts[static_cast<int>(source)]; }
  [[nodiscard]] const Estimate& operator[](ErrorSource source) const {
    return parts[static_cast<int>(source)];
  }
  [[nodiscard]] Estimate total() const;
  /// With the same shares, and this total.
  [[nodiscard]] ErrorBudget scaled_to(double seconds) const;

  ErrorBudget& operator+=(const ErrorBudget& other);
  friend ErrorBudget operator*(double times, ErrorBudget budget) {
    for (Estimate& part : budget.parts) part = times * part;
    return budget;
  }
};

/// One of several choices that are ranked.
struct Contender {
  ErrorBudget budget;
  /// By source. Two choices share errors only where these are equal.
  std::array<std::string, kErrorSourceNames.size()> models;
};

/// The time of `a` over that of `b`.
[[nodiscard]] Estimate time_ratio(const Contender& a, const Contender& b);
/// Whether the range of such a ratio leaves out 1.
[[nodiscard]] inline bool tells_apart(const Estimate& ratio) {
  return ratio.low() > 1 || ratio.high() < 1;
}

}  // namespace switchyard
