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

  [[nodiscard]] std::int32_t pick(std::span<const float> logits, std::int64_t step,
                                  std::int32_t prompt) const;
};

struct GenerationRequest {
  std::vector<std::string> prompts;  ///< for a model with an encoder, the encoder's inputs
  std::int64_t most_tokens = 0;
  Sampling sampling;
  bool keep_logits = false;
  bool ignore_end = false;
  /// Gets each prompt's text as it comes, in whole characters.
  std::function<void(std::string_view)> stream = [](std::string_view) {};
};

struct Continuation {
  std::vector<std::int32_t> prompt_tokens, tokens = {};
  std::string text = {};
  std::vector<std::vector<float>> logits = {};  ///< of each new token, if they are kept
};

/// On the root.
struct Generation {
  std::vector<Continuation> continuations;
  Seconds loading{};  ///< the weights
  Seconds reading{};  ///< the prompts, up to the first new token of each
  Seconds adding{};   ///< all further tokens
};

/// Collective over the ranks of `use`, whose lengths it sets. The prompts go through the model
/// together, and each has the logits that it would have alone.
///
/// T5 and released models stop after an end token. A decoder that was trained here sees only as
/// many of the latest tokens as its sequences had.
[[nodiscard]] Generation continue_prompts(const SavedModel& saved, kernels::Backend& backend,
                                          kernels::Threads threads, LoadedModel::Use use,
                                          const GenerationRequest& request);

}  // namespace switchyard
