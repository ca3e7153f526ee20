#pragma once

#include <cmath>
#include <vector>

namespace switchyard::testing {

/// A float64 number that remembers how it was computed, so that the reference needs no backward
/// pass of its own to be mistaken in.
class Real {
 public:
  Real(double value = 0) : Real(value, 0, 0, 0, 0) {}  // NOLINT(google-explicit-constructor)

  [[nodiscard]] double value() const { return value_; }
  /// After `differentiate`, the derivative by this number.
  [[nodiscard]] double gradient() const { return tape()[at_].gradient; }

  static void forget_all() { tape().assign(1, {}); }
  void differentiate() const {
    std::vector<Step>& steps = tape();
    steps[at_].gradient = 1;
    for (std::size_t i = at_; i > 0; --i) {
      steps[steps[i].a].gradient += steps[i].gradient * steps[i].by_a;
      steps[steps[i].b].gradient += steps[i].gradient * steps[i].by_b;
    }
  }

  friend Real operator+(Real a, Real b) { return {a.value_ + b.value_, a.at_, 1, b.at_, 1}; }
  friend Real operator*(Real a, Real b) {
    return {a.value_ * b.value_, a.at_, b.value_, b.at_, a.value_};
  }
  friend Real operator/(Real a, Real b) {
    return {a.value_ / b.value_, a.at_, 1 / b.value_, b.at_, -a.value_ / b.value_ / b.value_};
  }
  friend Real exp(Real a) { return a.through(std::exp(a.value_), std::exp(a.value_)); }
  friend Real log(Real a) { return a.through(std::log(a.value_), 1 / a.value_); }
  friend Real sqrt(Real a) { return a.through(std::sqrt(a.value_), 0.5 / std::sqrt(a.value_)); }
  friend Real tanh(Real a) {
    return a.through(std::tanh(a.value_), std::pow(std::cosh(a.value_), -2));
  }

 private:
  struct Step {
    std::size_t a, b;
    double by_a, by_b, gradient;
  };

  Real(double value, std::size_t a, double by_a, std::size_t b, double by_b)
      : value_(value), at_(tape().size()) {
    tape().push_back({a, b, by_a, by_b, 0});
  }
  [[nodiscard]] Real through(double value, double slope) const { return {value, at_, slope, 0, 0}; }

  /// Step 0 stands for no operand.
  static std::vector<Step>& tape() {
    static std::vector<Step> steps(1);
    return steps;
  }

  double value_;
  std::size_t at_;
};

}  // namespace switchyard::testing
