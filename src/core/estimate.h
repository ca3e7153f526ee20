#pragma once

// Modelled figures, with the range that should hold 80% of measurements.

namespace switchyard {

/// How far that range reaches on either side of a figure, as natural logarithms of a ratio.
struct Spread {
  double below = 0, above = 0;

  [[nodiscard]] static Spread even(double each) { return {each, each}; }
  /// With a further, independent error.
  [[nodiscard]] Spread with(Spread other) const;
  [[nodiscard]] Spread with(double each) const { return with(even(each)); }
};

struct Estimate {
  double value = 0;
  Spread spread = {};

  [[nodiscard]] double low() const;
  [[nodiscard]] double high() const;
  [[nodiscard]] bool holds(double measured) const {
    return low() <= measured && measured <= high();
  }
  /// Of `amount` divided by this, such as a rate from a time.
  [[nodiscard]] Estimate dividing(double amount) const {
    return {amount / value, {spread.above, spread.below}};
  }
  [[nodiscard]] Estimate widened(double each) const { return {value, spread.with(each)}; }

  /// For figures of one model, whose errors do not average out.
  Estimate& operator+=(const Estimate& other);
  friend Estimate operator+(Estimate a, const Estimate& b) { return a += b; }
  friend Estimate operator*(double times, const Estimate& a) { return {times * a.value, a.spread}; }
};

/// How many times `value` is double `most`, or 0 if it is no larger.
[[nodiscard]] double doublings_beyond(double most, double value);

}  // namespace switchyard
