#include "evaluation/clusters.h"

#include <algorithm>
#include <map>

#include "comm/all_to_all_buffer.h"
#include "core/functions.h"
#include "evaluation/k_means.h"

namespace switchyard {
namespace {

constexpr std::int64_t kMostClustered = 1 << 15;  // tokens
constexpr std::int64_t kMostValues = 1 << 26;
constexpr std::int64_t kDocumentTokens = 256;
constexpr std::size_t kTypical = 10;

struct Sample {
  std::vector<float> scores;  ///< [token, layer, expert]
  std::vector<std::int32_t> id, domain;
  std::vector<std::int32_t> begins;  ///< 1 for a document's first token

  /// Collective. Adds the ranks' parts to the root's sample, in their order.
  void join(Transport& transport, Sample part, std::int64_t width) {
    const auto add = [&](auto& all, auto& own, std::int64_t each) {
      gather_to_root(transport, own, each);
      all.insert(all.end(), own.begin(), own.end());
    };
    add(scores, part.scores, width);
    for (const auto member : {&Sample::id, &Sample::domain, &Sample::begins})
      add(this->*member, part.*member, 1);
  }

  /// The first token of each document, then the number of tokens.
  [[nodiscard]] std::vector<std::int64_t> starts() const {
    std::vector<std::int64_t> found;
    for (std::int64_t i = 0; i <= std::ssize(begins); ++i) {
      if (i == std::ssize(begins) || begins[i] == 1) found.push_back(i);
    }
    return found;
  }
};

/// The side whose tokens are clustered: T5's encoder if it has experts.
Side side_of(const ModelSpec& spec) { return spec.architecture.side_of_moe_layer(0); }
std::int32_t layers_of(const ModelSpec& spec) {
  return spec.architecture.moe_layers_before(spec.architecture.end(side_of(spec)));
}

Sample read_sample(Transformer& model, const Corpus& corpus, std::span<const TextChunk> chunks) {
  const std::int64_t experts = model.spec().layer.shape.router_outputs();
  const Side side = side_of(model.spec());
  Sample all;
  for_each_batch(model, corpus, chunks, [&](const Batch& batch, std::span<const Placed> placed) {
    model.forward(batch, {.padded = true, .keep_scores = true});
    Sample sample;
    for (const Placed& at : placed) {
      const TextChunk& chunk = chunks[at.chunk];
      for (std::int64_t row = at.of(side).first; row < at.of(side).end(); ++row) {
        sample.begins.push_back(chunk.offset == 0 && row == at.of(side).first ? 1 : 0);
        sample.id.push_back(batch.of(side).ids[row]);
        sample.domain.push_back(chunk.document.domain);
        for (std::int32_t layer = 0; layer < layers_of(model.spec()); ++layer) {
          const auto scores = model.layer(layer).router().scores().subspan(row * experts, experts);
          sample.scores.insert(sample.scores.end(), scores.begin(), scores.end());
        }
      }
    }
    all.join(model.exec().transport, std::move(sample), layers_of(model.spec()) * experts);
  });
  return all;
}

template <class ClusterOf>
double mean_largest_share(std::span<const std::int64_t> starts, std::int32_t count,
                          const ClusterOf& cluster_of) {
  double sum = 0;
  for (std::size_t d = 0; d + 1 < starts.size(); ++d) {
    std::vector<double> tokens(count);
    for (std::int64_t i = starts[d]; i < starts[d + 1]; ++i) ++tokens[cluster_of(i)];
    sum += std::ranges::max(tokens) / static_cast<double>(starts[d + 1] - starts[d]);
  }
  return sum / static_cast<double>(starts.size() - 1);
}

using TokenCounts = std::map<std::int32_t, double>;

/// Ranks ids by their count in the cluster times the logarithm of how much commoner they are there.
std::vector<std::int32_t> typical_of(const TokenCounts& inside, const TokenCounts& everywhere,
                                     double share) {
  std::vector<std::pair<double, std::int32_t>> ranked;
  for (const auto& [id, count] : inside)
    ranked.emplace_back(-count * logarithm(count / everywhere.at(id) / share), id);
  std::ranges::sort(ranked);
  std::vector<std::int32_t> ids(std::min(kTypical, ranked.size()));
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = ranked[i].second;
  return ids;
}

}  // namespace

Clustering cluster_tokens(Transformer& model, const Corpus& corpus,
                          std::span<const Document> documents, std::int32_t count,
                          std::uint64_t seed) {
  const std::int64_t width =
      std::int64_t{layers_of(model.spec())} * model.spec().layer.shape.router_outputs();
  std::vector<Document> beginnings(documents.begin(), documents.end());
  for (Document& document : beginnings)
    document.length = std::min(document.length, kDocumentTokens);
  const std::int64_t a_domain =
      divide_up(std::clamp<std::int64_t>(kMostValues / width, 1, kMostClustered),
                std::ssize(corpus.domains()));
  Sample sample =
      read_sample(model, corpus, chunks_of(beginnings, model.spec().text_length(), a_domain));
  if (sample.id.empty()) return {};
  const std::vector<std::int32_t> cluster =
      cluster_rows(model.exec().backend, std::move(sample.scores), width, count,
                   RandomStream(seed, Purpose::clusters));

  const std::vector<std::int64_t> starts = sample.starts();
  const Shuffle dealt(RandomStream(seed, Purpose::clusters, {}, 1), std::ssize(cluster));
  Clustering found{
      std::vector(count, TokenCluster{0, std::vector<std::int64_t>(corpus.domains().size()), {}}),
      std::ssize(cluster), std::ssize(starts) - 1,
      mean_largest_share(starts, count, [&](std::int64_t i) { return cluster[i]; }),
      mean_largest_share(starts, count, [&](std::int64_t i) { return cluster[dealt(i)]; })};
  TokenCounts everywhere;
  std::vector<TokenCounts> inside(count);
  for (std::size_t i = 0; i < cluster.size(); ++i) {
    ++found.clusters[cluster[i]].tokens;
    ++found.clusters[cluster[i]].by_domain[sample.domain[i]];
    ++inside[cluster[i]][sample.id[i]];
    ++everywhere[sample.id[i]];
  }
  for (std::int32_t c = 0; c < count; ++c) {
    found.clusters[c].typical = typical_of(
        inside[c], everywhere,
        static_cast<double>(found.clusters[c].tokens) / static_cast<double>(found.tokens));
  }
  std::erase_if(found.clusters, [](const TokenCluster& c) { return c.tokens == 0; });
  std::ranges::stable_sort(found.clusters, std::greater(), &TokenCluster::tokens);
  return found;
}

}  // namespace switchyard
