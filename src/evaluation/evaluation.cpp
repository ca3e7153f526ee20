#include "evaluation/evaluation.h"

namespace switchyard {
namespace {

std::vector<Document> held_out_in(const Corpus& corpus, std::span<const std::int32_t> domains) {
  std::vector<Document> documents = held_out_of(corpus);
  std::erase_if(documents,
                [&](const Document& d) { return !std::ranges::binary_search(domains, d.domain); });
  return documents;
}

}  // namespace

Evaluation evaluate_model(const SavedModel& saved, const Corpus& corpus,
                          const EvaluationRequest& request, const ModelRunner& runner) {
  LoadedModel::Use use{.domains = corpus.domains(), .sequence_length = request.sequence_length};
  if (corpus.has_pairs()) {
    const std::int32_t length =
        use.sequence_length > 0 ? use.sequence_length : saved.settings().batch.sequence_length;
    use.target_length =
        static_cast<std::int32_t>(std::min<std::int64_t>(corpus.longest_target() + 1, length));
  }
  const auto score = [&](Transformer& model, std::span<const std::int32_t> domains) {
    return validate(
        model, corpus,
        chunks_of(held_out_in(corpus, domains), model.spec().text_length(), request.tokens),
        runner.progress);
  };
  const auto loaded = runner.load(saved, use);
  LoadedModel& full = *loaded;
  Evaluation found{saved,
                   corpus,
                   request.domains,
                   score(*full, request.domains),
                   full->spec().sequence_length,
                   request.rule};
  found.kept = found.full;
  if (request.clusters > 0) {
    found.clustering = cluster_tokens(*full, corpus, held_out_in(corpus, found.domains),
                                      request.clusters, request.seed);
  }
  if (!request.rule) return found;
  found.chosen.resize(corpus.domains().size());
  for (const std::int32_t& d : found.domains) {
    found.chosen[d] = choose_subset(*full, corpus, d, *request.rule);
    const auto smaller = runner.load(saved.cut_to(found.chosen[d].subset), use);
    found.kept.loss[d] = score(**smaller, {&d, 1}).loss[d];
  }
  return found;
}

}  // namespace switchyard
