#pragma once

// Do a router's choices follow a token's topic, or the kind of word that it is?

#include "evaluation/reading.h"

namespace switchyard {

struct TokenCluster {
  std::int64_t tokens = 0;
  std::vector<std::int64_t> by_domain;
  std::vector<std::int32_t> typical;  ///< token ids, the most telling first
};

struct Clustering {
  std::vector<TokenCluster> clusters;  ///< the largest first
  std::int64_t tokens = 0;
  std::int64_t documents = 0;
  /// The share of a document's tokens that its largest cluster has, as a mean over documents.
  double document_share = 0;
  double shuffled_share = 0;  ///< the same with the tokens dealt to the documents at random
};

/// Clusters the first tokens of these documents by their router scores in all layers. Collective;
/// only the root gets the clusters.
[[nodiscard]] Clustering cluster_tokens(Transformer& model, const Corpus& corpus,
                                        std::span<const Document> documents, std::int32_t count,
                                        std::uint64_t seed);

}  // namespace switchyard
