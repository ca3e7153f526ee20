#include "core/estimate.h"

#include <cmath>
#include <numbers>

#include "core/functions.h"

namespace switchyard {

Spread Spread::with(Spread other) const {
  return {std::sqrt(below * below + other.below * other.below),
          std::sqrt(above * above + other.above * other.above)};
}

double Estimate::low() const { return value * exponential(-spread.below); }
double Estimate::high() const { return value * exponential(spread.above); }

Estimate& Estimate::operator+=(const Estimate& other) {
  value += other.value;
  if (other.value == 0) return *this;
  const double share = other.value / value;
  spread.below += share * (other.spread.below - spread.below);
  spread.above += share * (other.spread.above - spread.above);
  return *this;
}

double doublings_beyond(double most, double value) {
  return value > most && most > 0 ? logarithm(value / most) / std::numbers::ln2 : 0;
}

}  // namespace switchyard
