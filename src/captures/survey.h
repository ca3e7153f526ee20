#pragma once

// A first reading of recordings. Servers capture routing in buffers that start as zeros, and that
// keep their last values, so some of what they return no router chose.

#include <unordered_map>
#include <unordered_set>

#include "captures/recording.h"

namespace switchyard {

/// What one token has in one layer or, taking the highest, in all.
enum class Filling : std::uint8_t { padding, zeros, routed };

/// Of the row of `block` that begins at `at`.
[[nodiscard]] Filling filling_of(const TokenBlock& block, std::int64_t at, const TraceShape& shape);

/// Many identical tokens in a row.
struct IdenticalRun {
  std::int64_t first = 0, count = 0;
  bool zeros = false;
};

class Survey {
 public:
  struct Layer {
    std::int64_t routed = 0, zeros = 0;  ///< tokens
    std::int64_t twice = 0;              ///< routed tokens that name an expert twice
    std::int64_t longest = 0;            ///< run of tokens with the same values here
    std::int64_t run = 0;
    std::uint64_t last = 0;
  };

  /// `experts` is 0 if it is not known.
  Survey(const TraceShape& shape, std::int64_t experts);

  /// Refuses a value that is no expert's number, or no logit.
  [[nodiscard]] std::vector<IdenticalRun> read(const Recording& recording);

  /// Whether the tokens that are zeros in each of these layers were never captured.
  [[nodiscard]] bool zeros_are_unfilled(std::span<const std::int64_t> kept) const;
  /// How often the commonest token comes, if that is far more than any other; otherwise 0.
  [[nodiscard]] std::int64_t outstanding_copies() const;

  std::vector<Layer> layers;
  std::int64_t tokens = 0, zero_tokens = 0;
  std::int64_t repeated_recordings = 0;
  double highest = -1;
  bool probabilities = true, whole = true;

 private:
  /// Returns what is wrong with a row that is not padding, if anything.
  std::string check(std::span<const double> row);
  /// Returns a hash of the token at `at`, and what it is filled with.
  std::pair<std::uint64_t, Filling> add_token(const TokenBlock& block, std::int64_t at,
                                              const Recording& recording, std::int64_t token);

  TraceShape shape_;
  std::int64_t limit_;
  std::int64_t one_expert_tokens_ = 0;  ///< with the same first choice wherever they are routed
  std::unordered_map<std::uint64_t, std::int64_t> copies_;
  std::unordered_set<std::uint64_t> recordings_;
};

/// Calls visit(first, block) for all of a recording.
void for_each_token_block(const Recording& recording,
                          const std::function<void(std::int64_t, TokenBlock)>& visit);

/// So many identical tokens in a row are no text.
inline constexpr std::int64_t kShortestRun = 32;

}  // namespace switchyard
