#pragma once

// Choosing the experts that a domain keeps.

#include "checkpoint/saved_model.h"
#include "evaluation/reading.h"

namespace switchyard {

enum class Selector : std::uint8_t { mean_score, easy_ep, random };

struct SubsetRule {
  Selector selector = Selector::mean_score;
  std::int32_t experts = 1;  ///< kept in each layer
  std::int64_t documents = 16;
  std::uint64_t seed = 0;
};

struct ChosenSubset {
  Subset subset;
  std::vector<std::int64_t> documents;  ///< their numbers in the corpus
};

/// Chooses on a seeded sample of the domain's documents that are not held out, and so never on
/// those that are scored. `model` is whole, and in one process.
[[nodiscard]] ChosenSubset choose_subset(Transformer& model, const Corpus& corpus,
                                         std::int32_t domain, const SubsetRule& rule);

}  // namespace switchyard
