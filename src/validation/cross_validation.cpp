#include "validation/cross_validation.h"

#include <algorithm>
#include <cmath>

#include "network/hold_out.h"

namespace switchyard {

std::vector<FittedPoints> folds_of(const FittedPoints& points, bool by_machine) {
  constexpr std::size_t kMostFolds = 24;
  const auto key_of = [&](const FittedPoint* point) {
    return by_machine ? point->measured->machine->topology.name : point->measured->shape;
  };
  std::map<std::string, std::size_t> fold_of;
  for (const FittedPoint* point : points) fold_of.emplace(key_of(point), 0);
  if (fold_of.size() < 2) return {};
  for (std::size_t next = 0; auto& [key, fold] : fold_of) fold = next++ % kMostFolds;
  std::vector<FittedPoints> folds(std::min(fold_of.size(), kMostFolds));
  for (FittedPoint* point : points) folds[fold_of.at(key_of(point))].push_back(point);
  return folds;
}

FittedPoints without(const FittedPoints& points, const FittedPoints& fold) {
  // All point into one list, and are in its order.
  FittedPoints rest;
  std::ranges::set_difference(points, fold, std::back_inserter(rest));
  return rest;
}

double left_out_spread(const FittedPoints& points) {
  // No measurement repeats better than this.
  constexpr double kLeast = 0.02;
  constexpr double kUntested = 0.2;
  constexpr std::size_t kFew = 10;
  std::vector<double> left_out, fitted;
  for (const FittedPoint* point : points) {
    left_out.push_back(point->left_out_error);
    fitted.push_back(point->fitted_error);
  }
  const double spread = spread_of(left_out);
  return std::isnan(spread) ? std::fmax(kUntested, 2 * spread_of(fitted))
                            : std::max(points.size() < kFew ? kUntested : kLeast, spread);
}

std::vector<FittedConstant> described(std::span<const Constant> constants,
                                      std::span<const double> standard_errors,
                                      const std::string& prefix) {
  std::vector<FittedConstant> all;
  for (std::size_t i = 0; i < constants.size(); ++i) {
    const Constant& one = constants[i];
    const double most = one.kind == Constant::Kind::share ? 0.1 : 0.4;
    all.push_back({prefix + one.key, shown_value(one), *one.value, standard_errors[i] <= most});
  }
  return all;
}

}  // namespace switchyard
