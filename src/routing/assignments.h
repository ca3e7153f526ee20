#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "core/ids.h"

namespace switchyard {

inline constexpr std::int32_t kMaxExperts = 1 << 16;
inline constexpr std::int32_t kMaxTopK = 256;

/// Calls body(k), with k as a constant for the usual 1 and 2, so that loops over it unroll.
template <class Body>
void with_top_k(std::int32_t k, const Body& body) {
  if (k == 1) return body(std::integral_constant<std::int32_t, 1>());
  if (k == 2) return body(std::integral_constant<std::int32_t, 2>());
  body(k);
}

/// What has become of one choice of one token.
enum class State : std::uint8_t {
  absent,    ///< the token has no such choice
  skipped,   ///< chosen but not asked for (GShard's random second expert)
  wanted,    ///< asked for; after admission, kept
  dropped,   ///< asked for, and found no slot
  identity,  ///< a zero-computation expert, which takes no slot and sends nothing
};

[[nodiscard]] constexpr bool is_served(State state) {
  return state == State::wanted || state == State::identity;
}

/// The choices of one device's tokens, as [token, choice] with the best choice first. A token may
/// have any number up to `width`, or none. A gate, a sampler and a trace all yield these, and
/// nothing downstream knows which it was.
struct Assignments {
  std::int32_t tokens = 0;
  std::int32_t width = 1;
  std::vector<std::uint8_t> real;  ///< by token: 0 for padding
  std::vector<ExpertId> expert;    ///< negative unless it is a routed expert
  std::vector<float> score;
  std::vector<State> state;
  bool constant_scores = false;  ///< they are not the scorer's, so it learns nothing from them

  /// The next-best experts, as [token, spare], for rerouting.
  std::int32_t spares = 0;
  std::vector<ExpertId> spare_expert;
  std::vector<float> spare_score;

  /// Takes a shape, with every token real and every choice wanted.
  void reset(std::int32_t token_count, std::int32_t k, std::int32_t spare_count = 0);
  /// Fills one token from a gate's best experts and their scores: k of each, and then the spares.
  void take(std::int64_t token, const std::int32_t* best, const float* scores) {
    for (std::int64_t j = 0, at = token * width; j < width; ++j, ++at) {
      expert[at] = ExpertId{best[j]};
      score[at] = scores[j];
    }
    for (std::int64_t j = 0; j < spares; ++j) {
      spare_expert[token * spares + j] = ExpertId{best[width + j]};
      spare_score[token * spares + j] = scores[width + j];
    }
  }
  /// Takes away all of a token's choices.
  void clear(std::int64_t token);
  void pad(std::int64_t token) {
    clear(token);
    real[token] = 0;
  }
  /// Takes `count` tokens of `other`, which has the same width and spares.
  void copy(const Assignments& other, std::int64_t from, std::int64_t count, std::int64_t to);
  /// Takes the tokens of `shorter`, with padding after each of its `sequences`.
  void spread(const Assignments& shorter, std::int32_t sequences, std::int32_t token_count);
  /// Of the router's outputs, those after the first `routed` are zero-computation experts.
  void mark_zero_experts(std::int32_t routed);

  [[nodiscard]] std::int32_t size() const { return tokens * width; }
  [[nodiscard]] std::span<const ExpertId> experts_of(std::int64_t token) const {
    return std::span(expert).subspan(token * width, width);
  }
  /// The router's output that a choice is of; −1 if it is absent.
  [[nodiscard]] std::int32_t column(std::int64_t i) const {
    return state[i] == State::identity ? -2 - index(expert[i]) : index(expert[i]);
  }
  [[nodiscard]] std::int32_t real_tokens(std::int32_t first, std::int32_t count) const {
    return static_cast<std::int32_t>(std::ranges::count(std::span(real).subspan(first, count), 1));
  }
};

}  // namespace switchyard
