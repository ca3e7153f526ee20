#pragma once

// A router is a scorer, which gives each token a logit for each expert, and parts that you can
// write: a selector, auxiliary losses, and their state. docs/guides/write-a-router.md has examples.

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace switchyard {

/// By name. An experiment sets one as `router.NAME`.
using RouterSettings = std::map<std::string, double>;

/// One token asks for one expert.
struct Choice {
  std::int32_t token = 0;
  std::int32_t expert = 0;
  /// NaN for the expert's score, through which the scorer learns. Any other is a constant.
  float weight = std::numeric_limits<float>::quiet_NaN();
};

/// One device's tokens at one layer, without padding. There is at least one.
struct RouterInput {
  std::uint64_t seed = 0;
  std::int64_t step = 0;
  std::int32_t micro_batch = 0;
  std::int32_t layer = 0;
  std::int32_t device = 0;
  std::int32_t node = 0;
  std::int32_t tokens = 0;
  std::int32_t experts = 0;  ///< the last of them may be zero-computation experts
  std::int32_t top_k = 0;
  bool training = false;

  /// [token, expert]. Outside its document's pool, an expert has a logit of −1e30 and a score of 0.
  std::span<const float> logits, scores;
  std::span<const float> bias;  ///< [expert]: the router bias; empty if there is none
  /// [token]. Documents count from 0 on each device. `ids` is empty without a corpus.
  std::span<const std::int32_t> ids, documents, domains;
  /// [expert]: where its nearest copy is, among those that this device can send to.
  std::span<const std::int32_t> expert_devices, expert_nodes;

  const RouterSettings* settings = nullptr;
  std::span<const float> state;
  std::span<const Choice> choices;  ///< for `count` and `loss`, in the order of their tokens
  std::span<const double> sums;     ///< for `loss`: of `count`, over the scope and the step so far

  [[nodiscard]] std::span<const float> logits_of(std::int64_t token) const {
    return logits.subspan(token * experts, experts);
  }
  [[nodiscard]] std::span<const float> scores_of(std::int64_t token) const {
    return scores.subspan(token * experts, experts);
  }
  [[nodiscard]] bool allows(std::int64_t token, std::int32_t expert) const {
    return logits[token * experts + expert] > -1e29F;
  }
};

/// What a step's `count`s came to, in one unit of the scope and one layer.
struct RouterStep {
  const RouterSettings* settings = nullptr;
  std::span<const double> sums;
  std::int64_t batches = 0;  ///< how many calls of `count` they are the sum of
};

/// The devices that add up their counts, and share one state.
enum class StateScope : std::uint8_t { device, node, global };

/// Any of its functions may be left out. If they depend on their arguments alone, an experiment is
/// bitwise reproducible on any number of ranks. What they throw ends the run on all ranks.
struct RouterPart {
  std::string name;              ///< of lower-case letters, digits, "-" and "_"
  std::string source = {};       ///< its code, whose hash results record; see SWITCHYARD_SOURCE
  RouterSettings settings = {};  ///< with their defaults
  bool thread_safe = true;       ///< whether several devices may be routed at once

  /// Changes logits, [token, expert], for the choice only: weights and losses do not see it.
  std::function<void(const RouterInput&, std::span<float> logits)> adjust = {};
  /// Any number of experts for each token, in place of the top k. Where capacity goes by choice, a
  /// token's are served in the order of this list.
  std::function<std::vector<Choice>(const RouterInput&)> select = {};
  /// Returns this device's loss, and writes its gradient by the logits over zeros. Training adds
  /// the mean over devices, layers and micro-batches to the cross-entropy.
  std::function<double(const RouterInput&, std::span<float> gradient)> loss = {};

  /// The first state of each layer. Without it, that is a zero for each expert.
  std::function<std::vector<float>(std::int32_t experts, const RouterSettings&)> start = {};
  /// Writes, over zeros, as many numbers as the state has. They are summed over the scope.
  std::function<void(const RouterInput&, std::span<double> counts)> count = {};
  /// Ends a step. Without it, the state becomes the step's sums.
  std::function<void(const RouterStep&, std::span<float> state)> update = {};
  StateScope scope = StateScope::global;
  /// The state is the router bias, which top-k adds to the scores. Its scope is global.
  bool state_is_bias = false;
};

/// For experiments that name it in `routing.rule` or, if it changes no choice, in `balance.custom`.
/// It replaces an earlier one of its name. Throws `std::runtime_error` if it is unsound.
[[gnu::visibility("default")]] void add_router(RouterPart part);

/// Holds a part's gradient against central differences of its loss, on random logits. Returns the
/// length of their difference over that of the larger: below 0.01 if the gradient is right.
[[gnu::visibility("default")]] double check_gradient(const RouterPart& part,
                                                     const RouterSettings& settings = {});

}  // namespace switchyard

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared, and is no expression
/// Defines `const char name[]` as the text of the file that it stands in, at namespace scope.
#define SWITCHYARD_SOURCE(name)                                   \
  asm(".pushsection .rodata\n" #name "_text: .incbin \"" __FILE__ \
      "\"\n.byte 0\n"                                             \
      ".popsection");                                             \
  extern "C" [[gnu::visibility("hidden")]] const char name[] asm(#name "_text")
// NOLINTEND(bugprone-macro-parentheses)
