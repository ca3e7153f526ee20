#pragma once

// A model reads chosen documents, without learning.

#include <functional>
#include <span>
#include <vector>

#include "core/progress.h"
#include "model/transformer.h"
#include "store/corpus.h"

namespace switchyard {

/// A part of a document that fits a sequence.
struct TextChunk {
  Document document;
  std::int64_t offset = 0;
  std::int64_t count = 0;
};

/// Cuts documents into chunks of up to `length` tokens, until each domain has `most` tokens. A pair
/// is one chunk.
[[nodiscard]] std::vector<TextChunk> chunks_of(std::span<const Document> documents,
                                               std::int64_t length, std::int64_t most);
[[nodiscard]] std::vector<Document> held_out_of(const Corpus& corpus);

/// Where an chunk is among a batch's rows on this rank.
struct Placed {
  struct Rows {
    std::int64_t first = 0, count = 0;

    [[nodiscard]] std::int64_t end() const { return first + count; }
  };

  std::size_t chunk;
  Rows text, source;

  [[nodiscard]] Rows of(Side side) const { return side == Side::encoder ? source : text; }
};

/// Collective. Packs the chunks into the model's batches, in order, and calls `visit` for each.
/// For T5 each is a sequence of its own, and where it lies in the corpus decides its corruption.
void for_each_batch(const Transformer& model, const Corpus& corpus,
                    std::span<const TextChunk> chunks,
                    const std::function<void(const Batch&, std::span<const Placed>)>& visit);

/// By domain.
struct Validation {
  std::vector<double> loss;  ///< nats a target; NaN without one
  std::vector<std::int64_t> targets;
  std::vector<std::int64_t> load;  ///< [domain, layer, expert]: assignments asked for
};

/// Collective.
[[nodiscard]] Validation validate(Transformer& model, const Corpus& corpus,
                                  std::span<const TextChunk> chunks,
                                  const StageProgress& progress = {});

/// The mean over all targets.
[[nodiscard]] double mean_loss(const Validation& validation);
/// For each layer, the mutual information between an assignment's expert and its token's domain,
/// with all domains equally likely: 0 to log₂(domains) bits.
[[nodiscard]] std::vector<double> domain_bits(const Validation& validation, std::int64_t layers);
/// For each layer, the experts that no token asked for.
[[nodiscard]] std::vector<double> unused_experts(const Validation& validation, std::int64_t layers);

}  // namespace switchyard
