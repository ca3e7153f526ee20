#include "core/functions.h"

#include <cmath>
#include <numbers>

namespace switchyard {

double logarithm(double x) {
  // x = m·2ⁿ with m in [½, 1), and ln m = 2·artanh z with z = (m − 1)/(m + 1), so |z| ≤ ⅓.
  int n = 0;
  const double m = std::frexp(x, &n);
  const double z = (m - 1) / (m + 1);
  double series = 0;
  for (int odd = 37; odd >= 1; odd -= 2) series = series * z * z + 1.0 / odd;
  return 2 * z * series + n * std::numbers::ln2;
}

double exponential(double x) {
  if (std::isnan(x)) return x;
  if (x < -800) return 0;
  const double n = std::round(x / std::numbers::ln2);
  const double r = x - n * std::numbers::ln2;
  double series = 1;
  for (int term = 16; term >= 1; --term) series = 1 + series * r / term;
  return std::ldexp(series, static_cast<int>(n));
}

double power(double base, double exponent) { return exponential(exponent * logarithm(base)); }

double cosine_of_turns(double turns) {
  const double angle = 2 * std::numbers::pi * (turns - std::round(turns));
  double series = 1;
  for (int even = 30; even >= 2; even -= 2)
    series = 1 - series * angle * angle / (even * (even - 1));
  return series;
}

}  // namespace switchyard
