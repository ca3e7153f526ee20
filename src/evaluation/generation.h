#pragma once

#include <span>
#include <vector>

#include "checkpoint/loaded_model.h"

namespace switchyard {

/// How a token is picked from its logits.
struct Sampling {
  double temperature = 0;  ///< 0: the likeliest, and of those the lowest id
  std::int64_t top_k = 0;  ///< only so many of the likeliest; 0 for all
  double top_p = 1;        ///< and of those, the fewest that have this share of their chances
  std::uint64_t seed = 0;

  [[nodiscard]] std::int32_t pick(std::span<const float> logits, std::int64_t step) const;
};

struct Prompt {
  std::string text;  ///< for a model with an encoder, the encoder's input
  std::int64_t most_tokens = 0;
  Sampling sampling;
  std::function<void(std::span<const float>)> seen;  ///< gets each new token's logits, on the root
};

struct Continuation {
  std::vector<std::int32_t> prompt_tokens, tokens;
  std::string text;
};

/// Collective over the ranks of `use`, whose lengths it sets. Adds tokens one at a time.
///
/// A model with an encoder keeps a KV cache, and stops after its end token. A decoder alone reads
/// as many of the latest tokens as its sequence holds, each time anew.
[[nodiscard]] Continuation continue_prompt(const SavedModel& saved, kernels::Backend& backend,
                                           kernels::Threads threads, LoadedModel::Use use,
                                           const Prompt& prompt);

}  // namespace switchyard
