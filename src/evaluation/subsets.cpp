#include "evaluation/subsets.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace switchyard {
namespace {

/// Of all the documents together. It bounds the time where a domain is one long document.
constexpr std::int64_t kMostTokens = 1 << 20;

/// [layer][expert]
using Merits = std::vector<std::vector<double>>;

void add_scores(Transformer& model, const Batch& batch, Merits& merits) {
  model.forward(batch, {.padded = true, .keep_scores = true});
  for (std::int32_t layer = 0; layer < std::ssize(merits); ++layer) {
    const std::span<const float> scores = model.layer(layer).router().scores();
    for (std::size_t i = 0; i < scores.size(); ++i)
      merits[layer][i % merits[layer].size()] += scores[i];
  }
}

/// Easy-EP: Σ weight·‖expert(h)‖·max(0, 1 − cos(h, h + moe(h))).
void add_effects(Transformer& model, const Batch& batch, Merits& merits) {
  const auto dots = [&](kernels::Matrix a, kernels::Matrix b) {
    std::vector<float> out(a.rows);
    model.exec().backend.dot_rows(a, b, out);
    return out;
  };
  const auto observe = [&](std::int32_t number, kernels::Matrix h, kernels::Matrix out) {
    Layer& layer = model.layer(number);
    const std::vector<float> norms = layer.output_norms();
    const std::vector<float> before = dots(h, h);
    const std::vector<float> across = dots(h, out);
    const std::vector<float> after = dots(out, out);
    const Text& text = batch.of(model.spec().architecture.side_of_moe_layer(number));
    for (std::int64_t row = 0; row < h.rows; ++row) {
      if (text.real[row] == 0) continue;
      const double turn =
          std::max(0.0, 1 - across[row] / std::sqrt(double{before[row]} * after[row]));
      const auto experts = layer.saved().asked_by(row);
      for (std::size_t j = 0; j < experts.size(); ++j) {
        merits[number][index(experts[j])] += norms[row * experts.size() + j] * turn;
      }
    }
  };
  model.forward(batch, {.padded = true, .observer = observe});
}

}  // namespace

ChosenSubset choose_subset(Transformer& model, const Corpus& corpus, std::int32_t domain,
                           const SubsetRule& rule) {
  Merits merits(model.spec().moe_layers(), std::vector<double>(model.spec().layer.shape.experts));
  ChosenSubset chosen;
  if (rule.selector == Selector::random) {
    for (std::int32_t layer = 0; layer < std::ssize(merits); ++layer) {
      RandomStream stream(rule.seed, Purpose::subset, {0, layer}, domain);
      for (double& merit : merits[layer]) merit = stream.uniform();
    }
  } else {
    const TextStream text(corpus, rule.seed, domain);
    if (text.length() == 0) {
      refuse("{}: the domain \"{}\" has only held-out text, so none to choose experts on",
             corpus.name(), corpus.domains()[domain]);
    }
    const auto documents =
        text.documents().first(std::min(rule.documents, std::ssize(text.documents())));
    const std::vector<TextChunk> chunks =
        chunks_of(documents, model.spec().text_length(), kMostTokens);
    for (const TextChunk& chunk : chunks) {
      if (chunk.offset > 0) continue;
      const auto all = corpus.documents();
      chosen.documents.push_back(
          std::ranges::upper_bound(all, chunk.document.start, {}, &Document::start) - all.begin() -
          1);
    }
    for_each_batch(model, corpus, chunks, [&](const Batch& batch, std::span<const Placed>) {
      (rule.selector == Selector::easy_ep ? add_effects : add_scores)(model, batch, merits);
    });
  }
  for (const std::vector<double>& layer : merits)
    chosen.subset.push_back(best_experts(layer, rule.experts));
  return chosen;
}

}  // namespace switchyard
