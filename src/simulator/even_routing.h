#pragma once

// What a job's routing is compared with: as many tokens and choices, spread evenly.

#include <map>

#include "simulator/samples.h"

namespace switchyard {

/// Holds samples of forced-even routing by their *width*: the router's outputs that each token is
/// dealt. That is top_k, unless tokens have different numbers of routed experts.
class EvenRouting {
 public:
  explicit EvenRouting(const CostSpec& spec);

  /// The widths that `like` needs, and that have not been added. Ragged routing needs none before
  /// it has samples.
  [[nodiscard]] std::vector<std::int32_t> missing(const RoutingSamples& like) const;
  void add(std::int32_t width, RoutingSamples even);

  /// Null unless all of `like` has the tokens and choices of the samples at top_k.
  [[nodiscard]] const RoutingSamples* same_as(const RoutingSamples& like) const;
  /// One batch. Each layer lies between the two widths around its mean, and is scaled to its real
  /// tokens.
  [[nodiscard]] RoutingSamples filled_as(const RoutingSamples& like) const;

 private:
  struct Widths {
    std::int32_t below, above;
    double mean;
  };

  [[nodiscard]] Widths widths_of(const RoutingSamples& like, std::int32_t layer) const;

  bool ragged_;
  std::int32_t top_k_, widest_;
  double routed_share_;  ///< of the router's outputs
  std::map<std::int32_t, RoutingSamples> by_width_;
};

}  // namespace switchyard
