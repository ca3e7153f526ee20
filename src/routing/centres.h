#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "routing/assignments.h"

namespace switchyard {

/// The centres of a k-means, on rows that have a 1 for each expert that a token chose.
class Centres {
 public:
  static constexpr std::int32_t kMost = 32;
  using Row = std::array<float, kMost>;  ///< by centre

  Centres(const Assignments& asked, std::int32_t experts) : asked_(asked), by_expert_(experts) {}

  /// Moves each centre to the mean of its tokens. One that has none is never the nearest again.
  void move(std::span<const std::int32_t> tokens, std::span<const std::int32_t> centres) {
    std::ranges::fill(by_expert_, Row{});
    sizes_ = {};
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      ++sizes_[centres[i]];
      for (const ExpertId e : asked_.experts_of(tokens[i])) {
        if (index(e) >= 0) ++by_expert_[index(e)][centres[i]];
      }
    }
    for (std::int32_t c = 0; c < kMost; ++c) {
      start_[c] = sizes_[c] > 0 ? 0 : -1e20F;
      for (Row& row : by_expert_) {
        row[c] /= std::max(1.0F, sizes_[c]);
        start_[c] -= row[c] * row[c] / 2;
      }
    }
  }

  /// Adds what falls as the token's squared distance from a centre grows.
  void add_closeness(std::int32_t token, Row& sums) const {
    std::ranges::transform(sums, start_, sums.begin(), std::plus());
    for (const ExpertId e : asked_.experts_of(token)) {
      if (index(e) >= 0)
        std::ranges::transform(sums, by_expert_[index(e)], sums.begin(), std::plus());
    }
  }
  [[nodiscard]] static std::int32_t closest(const Row& closeness) {
    return static_cast<std::int32_t>(std::ranges::max_element(closeness) - closeness.begin());
  }
  [[nodiscard]] std::vector<std::int32_t> nearest(std::span<const std::int32_t> tokens) const {
    std::vector<std::int32_t> centres(tokens.size());
    std::ranges::transform(tokens, centres.begin(), [&](std::int32_t token) {
      Row closeness{};
      add_closeness(token, closeness);
      return closest(closeness);
    });
    return centres;
  }

  /// The place in `tokens` of the one that no centre is close to.
  [[nodiscard]] std::int64_t farthest(std::span<const std::int32_t> tokens) const {
    const auto best = [&](std::int32_t token) {
      Row closeness{};
      add_closeness(token, closeness);
      return std::ranges::max(closeness);
    };
    return std::ranges::min_element(tokens, {}, best) - tokens.begin();
  }

  [[nodiscard]] std::vector<double> centre(std::int32_t c) const {
    std::vector<double> chances(by_expert_.size());
    std::ranges::transform(by_expert_, chances.begin(), [&](const Row& row) { return row[c]; });
    return chances;
  }

 private:
  const Assignments& asked_;
  std::vector<Row> by_expert_;
  Row sizes_{}, start_{};
};

inline constexpr int kMeansRounds = 8;

}  // namespace switchyard
