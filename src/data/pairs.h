#pragma once

// Fine-tuning on pairs: a model reads an input, and only its target counts in the loss.

#include "model/batch.h"
#include "store/corpus.h"

namespace switchyard {

/// The rows of a sequence that a pair fills.
struct PairRows {
  std::int64_t text, source;  ///< on the decoder's side, and on the encoder's
};

/// Adds a pair as one sequence, with padding. An input that is too long loses its end in T5, and
/// its beginning in a decoder-only model; a target loses its end.
PairRows add_pair_of(const Corpus& corpus, const Document& pair, const ModelSpec& spec,
                     Batch& batch);

/// A corpus's training pairs, which each epoch takes once, in a new order.
class Pairs {
 public:
  Pairs(const Corpus& corpus, std::uint64_t seed);

  [[nodiscard]] std::int64_t count() const { return std::ssize(pairs_); }
  void append(std::int64_t i, const ModelSpec& spec, Batch& batch) const;

 private:
  const Corpus* corpus_;
  std::uint64_t seed_;
  std::vector<Document> pairs_;
};

}  // namespace switchyard
