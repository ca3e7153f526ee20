#include "evaluation/reading.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/numbers.h"
#include "data/pairs.h"
#include "routing/entropy.h"

namespace switchyard {
namespace {

/// One layer's part of a load.
std::span<const std::int64_t> load_of(const Validation& v, std::size_t domain, std::int64_t layer,
                                      std::int64_t layers) {
  const std::size_t experts = v.load.size() / v.loss.size() / layers;
  return std::span(v.load).subspan((domain * layers + layer) * experts, experts);
}

/// Each expert's share of a layer's assignments, as a mean over the domains that have any.
struct Mixed {
  std::vector<double> shares;
  double mean_entropy = 0;

  Mixed(const Validation& v, std::int64_t layer, std::int64_t layers) {
    double domains = 0;
    for (std::size_t d = 0; d < v.loss.size(); ++d) {
      const auto counts = load_of(v, d, layer, layers);
      shares.resize(counts.size());
      const auto total = static_cast<double>(std::reduce(counts.begin(), counts.end()));
      if (total == 0) continue;
      ++domains;
      mean_entropy += entropy_bits(counts);
      for (std::size_t e = 0; e < counts.size(); ++e)
        shares[e] += static_cast<double>(counts[e]) / total;
    }
    mean_entropy = ratio(mean_entropy, domains);
  }
};

Placed add_corrupted(const ModelSpec& spec, const Corpus& corpus, std::span<const TextChunk> chunks,
                     std::size_t i, Batch& batch) {
  const std::int64_t start = chunks[i].document.start + chunks[i].offset;
  const auto [input, output] =
      corrupt(corpus.tokens(start, chunks[i].count), spec.spans, spec.marks(corpus.vocabulary()),
              RandomStream(0, Purpose::spans, {start >> 31, 1}, start & INT32_MAX));
  const Placed placed{
      i, {batch.rows(), std::ssize(output) - 1}, {batch.source.rows(), std::ssize(input)}};
  batch.add_pair(spec, input, output, chunks[i].document.domain);
  return placed;
}

}  // namespace

std::vector<TextChunk> chunks_of(std::span<const Document> documents, std::int64_t length,
                                 std::int64_t most) {
  std::vector<TextChunk> chunks;
  std::map<std::int32_t, std::int64_t> taken;
  for (const Document& document : documents) {
    std::int64_t& so_far = taken[document.domain];
    if (document.input > 0) {
      if (so_far < most) chunks.push_back({document, 0, document.length});
      so_far += document.length;
      continue;
    }
    for (std::int64_t offset = 0; offset < document.length && so_far < most; offset += length) {
      chunks.push_back(
          {document, offset, std::min({length, document.length - offset, most - so_far})});
      so_far += chunks.back().count;
    }
  }
  return chunks;
}

std::vector<Document> held_out_of(const Corpus& corpus) {
  std::vector<Document> documents;
  std::ranges::copy_if(corpus.documents(), std::back_inserter(documents), &Document::held_out);
  return documents;
}

void for_each_batch(const Transformer& model, const Corpus& corpus,
                    std::span<const TextChunk> chunks,
                    const std::function<void(const Batch&, std::span<const Placed>)>& visit) {
  const ModelSpec& spec = model.spec();
  const std::int32_t length = spec.sequence_length;
  const std::int64_t tokens = spec.layer.tokens;
  const std::int64_t first = index(model.exec().devices().first) * tokens;
  const std::int64_t own = model.exec().devices().count * tokens;
  const bool encodes = spec.has_encoder();
  for (std::size_t next = 0; next < chunks.size();) {
    Batch batch;
    std::vector<Placed> placed;
    for (std::int64_t row = 0; next < chunks.size(); ++next) {
      const auto& [document, offset, count] = chunks[next];
      if (encodes && count < SpanRule::kLeastTokens) continue;
      const std::int64_t rows = encodes || corpus.has_pairs() ? length : count;
      if (row % length + rows > length) row = divide_up(row, length) * length;
      if (row == spec.layer.devices() * tokens) break;
      const std::int64_t at = std::exchange(row, row + rows) - first;
      if (at < 0 || at >= own) continue;
      if (corpus.has_pairs()) {
        const std::int64_t text = batch.rows(), source = batch.source.rows();
        const PairRows filled = add_pair_of(corpus, document, spec, batch);
        placed.push_back({next, {text, filled.text}, {source, filled.source}});
        continue;
      }
      if (encodes) {
        placed.push_back(add_corrupted(spec, corpus, chunks, next, batch));
        continue;
      }
      batch.pad(at, length);
      placed.push_back({next, {at, count}, {}});
      batch.add(
          corpus.tokens(document.start + offset, std::min(count + 1, document.length - offset)),
          count, document.domain);
    }
    batch.fill(spec, own / length);
    visit(batch, placed);
  }
}

Validation validate(Transformer& model, const Corpus& corpus, std::span<const TextChunk> chunks,
                    const StageProgress& progress) {
  const LayerSpec& spec = model.spec().layer;
  const std::int64_t layers = model.spec().moe_layers();
  const std::size_t domains = corpus.domains().size();
  Validation found{std::vector<double>(domains), std::vector<std::int64_t>(domains),
                   std::vector<std::int64_t>(domains * layers * spec.shape.experts)};
  std::vector<double> sums(chunks.size());
  std::int64_t number = 0;
  for_each_batch(model, corpus, chunks, [&](const Batch& batch, std::span<const Placed> placed) {
    if (progress && !placed.empty())
      progress("scoring the text", static_cast<std::int64_t>(placed.front().chunk),
               std::ssize(chunks));
    model.forward(batch, {.step = number++, .padded = true});
    const std::span<const float> losses = model.losses(batch);
    for (const Placed& at : placed) {
      const std::int32_t domain = chunks[at.chunk].document.domain;
      for (std::int64_t row = at.text.first; row < at.text.end(); ++row) {
        sums[at.chunk] += losses[row];
        found.targets[domain] += batch.targets[row] == Batch::kNoTarget ? 0 : 1;
      }
      for (std::int32_t layer = 0; layer < layers; ++layer) {
        const Placed::Rows rows = at.of(model.spec().architecture.side_of_moe_layer(layer));
        for (std::int64_t row = rows.first; row < rows.end(); ++row) {
          model.layer(layer).saved().for_each_asked(row, [&](ExpertId expert, std::int64_t) {
            ++found.load[(domain * layers + layer) * spec.shape.experts + index(expert)];
          });
        }
      }
    }
  });
  Transport& transport = model.exec().transport;
  fill_in(transport, sums);
  transport.sum(found.targets);
  transport.sum(found.load);
  for (std::size_t i = 0; i < sums.size(); ++i) found.loss[chunks[i].document.domain] += sums[i];
  for (std::size_t d = 0; d < domains; ++d)
    found.loss[d] = ratio(found.loss[d], static_cast<double>(found.targets[d]));
  return found;
}

double mean_loss(const Validation& validation) {
  double sum = 0;
  double targets = 0;
  for (std::size_t d = 0; d < validation.loss.size(); ++d) {
    const auto count = static_cast<double>(validation.targets[d]);
    if (count > 0) sum += validation.loss[d] * count;
    targets += count;
  }
  return ratio(sum, targets);
}

std::vector<double> domain_bits(const Validation& validation, std::int64_t layers) {
  std::vector<double> bits(layers);
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    const Mixed mixed(validation, layer, layers);
    bits[layer] = std::max(entropy_bits(std::span(mixed.shares)) - mixed.mean_entropy, 0.0);
  }
  return bits;
}

std::vector<double> unused_experts(const Validation& validation, std::int64_t layers) {
  std::vector<double> unused(layers);
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    unused[layer] =
        static_cast<double>(std::ranges::count(Mixed(validation, layer, layers).shares, 0.0));
  }
  return unused;
}

}  // namespace switchyard
