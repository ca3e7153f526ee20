#pragma once

#include <optional>
#include <string>
#include <vector>

#include "evaluation/clusters.h"
#include "evaluation/subsets.h"

namespace switchyard {

/// What `evaluate` found.
struct Evaluation {
  const SavedModel& model;
  const Corpus& corpus;
  std::vector<std::int32_t> domains;  ///< those that were scored
  Validation whole;
  // With --keep. The lists are by the corpus's domain.
  std::optional<SubsetRule> rule = {};
  std::vector<ChosenSubset> chosen = {};
  Validation kept = {};
  std::string saved_as = {};
  std::optional<Clustering> clustering = {};
};

inline const std::vector<std::string> kSelectorNames = {"mean", "easy-ep", "random"};

[[nodiscard]] std::string describe_evaluation(const Evaluation& found);
[[nodiscard]] std::string to_json(const Evaluation& found);

}  // namespace switchyard
