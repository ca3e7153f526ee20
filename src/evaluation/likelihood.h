#pragma once

// How likely a model finds one text after another.

#include "core/progress.h"
#include "evaluation/model_runner.h"

namespace switchyard {

/// A model with an encoder reads `given` there.
struct TokenPair {
  std::vector<std::int32_t> given, scored;
};

/// Collective. For each pair, the sum of its scored tokens' log-probabilities. Neighbours that
/// begin alike share that work, as a question's choices and all of a task's shots do.
[[nodiscard]] std::vector<double> log_likelihoods(const SavedModel& saved,
                                                  const ModelRunner& runner,
                                                  std::span<const TokenPair> pairs);

/// Collective. Loads the model for one pair on each rank at a time, and calls visit(model, batch,
/// the pair's number) until none is left. A rank without one has padding, and a number beyond them.
void for_each_pair(const SavedModel& saved, const ModelRunner& runner,
                   std::span<const TokenPair> pairs,
                   const std::function<void(Transformer&, const Batch&, std::size_t)>& visit);

}  // namespace switchyard
