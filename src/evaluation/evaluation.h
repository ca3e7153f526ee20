#pragma once

// What `switchyard evaluate` finds out of a saved model on a corpus.

#include <optional>

#include "evaluation/clusters.h"
#include "evaluation/subsets.h"

namespace switchyard {

struct EvaluationRequest {
  std::vector<std::int32_t> domains;  ///< of the corpus, in ascending order
  std::int64_t tokens = 0;            ///< the most to score of each
  std::int32_t sequence_length = 0;   ///< 0 for the model's own
  std::int32_t clusters = 0;
  std::uint64_t seed = 0;
  std::optional<SubsetRule> rule = {};  ///< to score each domain again, with a subset of its own
};

struct Evaluation {
  const SavedModel& model;
  const Corpus& corpus;
  std::vector<std::int32_t> domains;  ///< those that were scored
  Validation full = {};
  std::int32_t sequence_length = 0;
  // With a subset. The lists are by the corpus's domain.
  std::optional<SubsetRule> rule = {};
  std::vector<ChosenSubset> chosen = {};
  Validation kept = {};
  std::optional<Clustering> clustering = {};
};

/// Collective.
[[nodiscard]] Evaluation evaluate_model(const SavedModel& saved, const Corpus& corpus,
                                        const EvaluationRequest& request,
                                        const ModelRunner& runner);

}  // namespace switchyard
