#include "evaluation/subsets.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace switchyard {
namespace {

/// Of all the documents together. It bounds the time where a domain is one long document.
constexpr std::int64_t kMostTokens = 1 << 20;

constexpr double kMeritUnit = 0x1p-36;

}  // namespace

ExpertMerits::ExpertMerits(const ModelSpec& spec, const SubsetRule& rule)
    : rule_(rule),
      layers_(spec.moe_layers()),
      experts_(spec.layer.shape.experts),
      words_(std::int64_t{2} * layers_ * experts_) {}

void ExpertMerits::add(std::int32_t layer, std::int64_t expert, double merit) {
  // It is NaN where a token's stream is all zeros, and has no direction to turn from.
  const double bounded = merit > 0 ? std::min(merit, 1 / kMeritUnit) : 0;
  std::int64_t* const word = &words_[2 * (std::int64_t{layer} * experts_ + expert)];
  word[0] += static_cast<std::int64_t>(bounded);
  word[1] += std::llround((bounded - std::floor(bounded)) / kMeritUnit);
}

void ExpertMerits::add_scores(Transformer& model, const Batch& batch) {
  model.forward(batch, {.padded = true, .keep_scores = true});
  for (std::int32_t layer = 0; layer < layers_; ++layer) {
    const std::span<const float> scores = model.layer(layer).router().scores();
    for (std::int64_t i = 0; i < std::ssize(scores); ++i) add(layer, i % experts_, scores[i]);
  }
}

/// Easy-EP: Σ weight·‖expert(h)‖·max(0, 1 − cos(h, h + moe(h))).
void ExpertMerits::add_effects(Transformer& model, const Batch& batch) {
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
      layer.saved().for_each_asked(row, [&](ExpertId expert, std::int64_t choice) {
        add(number, index(expert), norms[choice] * turn);
      });
    }
  };
  model.forward(batch, {.padded = true, .observer = observe});
}

void ExpertMerits::observe(Transformer& model, const Batch& batch) {
  rule_.selector == Selector::easy_ep ? add_effects(model, batch) : add_scores(model, batch);
}

Subset ExpertMerits::best(Transport& transport, std::int32_t draw) {
  transport.sum(words_);
  Subset subset;
  const std::int64_t* word = words_.data();
  for (std::int32_t layer = 0; layer < layers_; ++layer) {
    RandomStream stream(rule_.seed, Purpose::subset, {0, layer}, draw);
    std::vector<double> merits(experts_);
    for (double& merit : merits) {
      merit = rule_.selector == Selector::random
                  ? stream.uniform()
                  : static_cast<double>(word[0]) + static_cast<double>(word[1]) * kMeritUnit;
      word += 2;
    }
    subset.push_back(best_experts(merits, rule_.experts));
  }
  return subset;
}

ChosenSubset choose_subset(Transformer& model, const Corpus& corpus, std::int32_t domain,
                           const SubsetRule& rule) {
  ExpertMerits merits(model.spec(), rule);
  ChosenSubset chosen;
  if (rule.selector != Selector::random) {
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
      merits.observe(model, batch);
    });
  }
  chosen.subset = merits.best(model.exec().transport, domain);
  return chosen;
}

}  // namespace switchyard
