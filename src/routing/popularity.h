#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/random.h"

namespace switchyard {

/// A distribution over 0 … n − 1 that is sampled in constant time (Vose's alias method).
class Popularity {
 public:
  /// The weights are positive and need not sum to 1.
  explicit Popularity(std::span<const double> weights);

  [[nodiscard]] std::int32_t draw(RandomStream& stream) const {
    // The high half of word·n picks a column, and the low half is uniform within it.
    const std::uint64_t product = std::uint64_t{stream.next()} * columns_.size();
    const auto own = static_cast<std::int32_t>(product >> 32);
    const Column column = columns_[own];
    const std::int32_t keep = -std::int32_t{static_cast<std::uint32_t>(product) < column.threshold};
    return (own & keep) | (column.alias & ~keep);  // a branch here would be mispredicted
  }

  /// Draws without replacement: each value in proportion to its weight among those left.
  template <class Count>
  void draw_distinct(RandomStream& stream, std::int32_t* out, Count count) const {
    const std::int32_t values = count;
#pragma GCC unroll 2
    for (std::int32_t j = 0; j < values; ++j) {
      const std::span<const std::int32_t> taken(out, j);
      const std::int32_t value = draw(stream);
      out[j] = contains(taken, value) ? draw_again(stream, taken) : value;
    }
  }

  /// In proportion to its weight among those that are allowed, of which there is one at least.
  template <class Allowed>
  [[nodiscard]] std::int32_t draw_among(RandomStream& stream, const Allowed& allowed) const {
    for (std::size_t tries = 0; 4 * tries < columns_.size(); ++tries) {
      if (const std::int32_t value = draw(stream); allowed(value)) return value;
    }
    double left = 0;
    for (std::size_t place = 0; place < weight_.size(); ++place)
      left += allowed(heaviest_first_[place]) ? weight_[place] : 0;
    return walk(stream.uniform() * left,
                [&](std::int32_t place) { return allowed(heaviest_first_[place]); });
  }

 private:
  struct Column {
    std::uint32_t threshold;
    std::int32_t alias;
  };

  static bool contains(std::span<const std::int32_t> values, std::int32_t value) {
    bool found = false;
    for (const std::int32_t v : values) found |= v == value;
    return found;
  }

  /// The value at which the weights of the free places pass `target`.
  template <class IsFree>
  [[nodiscard]] std::int32_t walk(double target, const IsFree& is_free) const {
    std::int32_t chosen = 0;
    for (std::int32_t place = 0; place < std::ssize(weight_) && target >= 0; ++place) {
      if (is_free(place)) {
        chosen = place;
        target -= weight_[place];
      }
    }
    return heaviest_first_[chosen];
  }

  [[nodiscard]] std::int32_t draw_again(RandomStream& stream,
                                        std::span<const std::int32_t> taken) const;
  /// The same distribution as drawing again, for when `taken` holds nearly all of the weight.
  [[nodiscard]] std::int32_t draw_other(RandomStream& stream,
                                        std::span<const std::int32_t> taken) const;

  std::vector<Column> columns_;
  std::vector<std::int32_t> heaviest_first_;
  std::vector<std::int32_t> place_;  ///< of each value in `heaviest_first_`
  std::vector<double> weight_;       ///< by place
  std::vector<double> tail_;         ///< the weight from each place on
};

}  // namespace switchyard
