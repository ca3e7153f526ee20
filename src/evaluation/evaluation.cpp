#include "evaluation/evaluation.h"

#include "checkpoint/loaded_model.h"
#include "config/version.h"
#include "kernels/cpu/cpu.h"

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
                          const EvaluationRequest& request, kernels::Threads threads) {
  const auto backend = kernels::make_cpu_backend(threads);
  const auto score = [&](Transformer& model, std::span<const std::int32_t> domains) {
    return validate(
        model, corpus,
        chunks_of(held_out_in(corpus, domains), model.spec().text_length(), request.tokens));
  };
  LoadedModel full(saved, *backend, threads, {corpus.domains()});
  Evaluation found{saved, corpus, request.domains, score(*full, request.domains), request.rule};
  found.kept = found.full;
  if (request.clusters > 0) {
    found.clustering = cluster_tokens(*full, corpus, held_out_in(corpus, found.domains),
                                      request.clusters, request.seed);
  }
  if (!request.rule) return found;
  found.chosen.resize(corpus.domains().size());
  for (const std::int32_t& d : found.domains) {
    found.chosen[d] = choose_subset(*full, corpus, d, *request.rule);
    LoadedModel smaller(saved.cut_to(found.chosen[d].subset), *backend, threads,
                        {corpus.domains()});
    found.kept.loss[d] = score(*smaller, {&d, 1}).loss[d];
  }
  return found;
}

void save_subset(const SavedModel& saved, const Subset& subset, const std::filesystem::path& output,
                 bool replace, const std::string& command, kernels::Threads threads) {
  const auto backend = kernels::make_cpu_backend(threads);
  const SavedModel smaller = saved.cut_to(subset);
  const std::vector<std::string>& domains = smaller.file().domains();
  LoadedModel model(smaller, *backend, threads,
                    {.domains = domains, .devices = 1, .to_save = true});
  save_model(output, replace, *model, nullptr, smaller.file().step(),
             {{{"experiment", to_toml(smaller.settings())},
               {"version", kBuild.version},
               {"commit", kBuild.commit},
               {"command", command}},
              smaller.file().tokenizer(),
              domains});
}

}  // namespace switchyard
