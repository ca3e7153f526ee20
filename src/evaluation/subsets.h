#pragma once

// Choosing the experts that a domain keeps.

#include "evaluation/model_runner.h"
#include "evaluation/reading.h"

namespace switchyard {

enum class Selector : std::uint8_t { mean_score, easy_ep, random };

struct SubsetRule {
  Selector selector = Selector::mean_score;
  std::int32_t experts = 1;  ///< kept in each layer
  std::int64_t documents = 16;
  std::uint64_t seed = 0;
};

/// What each expert of each layer is worth, by a rule's selector, on the text shown so far.
class ExpertMerits {
 public:
  ExpertMerits(const ModelSpec& spec, const SubsetRule& rule);

  /// Collective. `model` has all experts.
  void observe(Transformer& model, const Batch& batch);
  /// Collective. The selector `random` needs no text, and draws anew for each `draw`.
  [[nodiscard]] Subset best(Transport& transport, std::int32_t draw);

 private:
  void add(std::int32_t layer, std::int64_t expert, double merit);
  void add_scores(Transformer& model, const Batch& batch);
  void add_effects(Transformer& model, const Batch& batch);

  SubsetRule rule_;
  std::int32_t layers_, experts_;
  /// [layer, expert, whole units | 2⁻³⁶ths]. Integers add up the same on any number of ranks.
  std::vector<std::int64_t> words_;
};

struct ChosenSubset {
  Subset subset;
  std::vector<std::int64_t> documents;  ///< their numbers in the corpus
};

/// Chooses on a seeded sample of the domain's documents that are not held out, and so never on
/// those that are scored. Collective; `model` has all experts.
[[nodiscard]] ChosenSubset choose_subset(Transformer& model, const Corpus& corpus,
                                         std::int32_t domain, const SubsetRule& rule);

}  // namespace switchyard
