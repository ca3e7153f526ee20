#pragma once

// T5's objective (Raffel et al. 2020, section 3.3.4): spans of a text are cut out of the encoder's
// input, each leaving a sentinel, and the decoder writes each sentinel with its span.

#include <span>
#include <vector>

#include "core/random.h"

namespace switchyard {

/// The ids of the tokens that are no text.
struct Marks {
  static constexpr std::int32_t kSentinels = 100;

  std::int32_t start = 0;
  std::int32_t end = 1;
  std::int32_t first_sentinel = 0;  ///< the others count down from it
};

struct SpanRule {
  /// What becomes of a text of `tokens`.
  struct Sizes {
    std::int32_t tokens, noise, spans;

    [[nodiscard]] std::int32_t input() const { return tokens - noise + spans + 1; }
    [[nodiscard]] std::int32_t target() const { return noise + spans + 1; }
  };

  static constexpr std::int32_t kLeastTokens = 2;
  static constexpr std::int32_t kLeastInput = 3;

  double density = 0.15;  ///< at most a half, so that no target is longer than its input
  double mean_length = 3;

  [[nodiscard]] Sizes sizes_of(std::int32_t tokens) const;
  /// Of the longest text whose input has `length` tokens.
  [[nodiscard]] Sizes filling(std::int32_t length) const;
};

/// As `Batch::add_pair` takes them.
struct Corrupted {
  std::vector<std::int32_t> input, output;
};

/// Kept and cut spans take turns, and their lengths are drawn evenly from all that are possible.
[[nodiscard]] Corrupted corrupt(std::span<const std::int32_t> text, const SpanRule& rule,
                                const Marks& marks, RandomStream stream);

}  // namespace switchyard
