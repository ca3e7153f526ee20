#pragma once

#include <optional>

#include "checkpoint/loaded_model.h"

namespace switchyard {

/// Feeds a model the next tokens of several sequences, through a KV cache. Each rank has its own
/// sequences, on its one device.
class SequenceReader {
 public:
  /// The next tokens of one sequence.
  struct Feed {
    std::int32_t sequence;
    std::span<const std::int32_t> tokens;
    // What `read` took of them.
    std::int32_t first_row = 0, taken = 0;
  };

  /// Collective. A pass has the rows of `model` or, if that is enough on every rank, `few_rows`.
  SequenceReader(LoadedModel& model, std::int32_t few_rows, KvCache cache);
  /// For a model with an encoder: each sequence's input. Every pass then feeds each one token.
  void read_from(std::span<const std::vector<std::int32_t>> sources) { sources_ = sources; }

  /// Collective. One pass, over as many of the tokens as fit, in order. Returns the model that made
  /// it, or null if no rank had a token.
  Transformer* read(std::span<Feed> feeds);

  [[nodiscard]] KvCache& cache() { return cache_; }

 private:
  LoadedModel& many_;
  std::optional<LoadedModel> few_;
  KvCache cache_;
  std::span<const std::vector<std::int32_t>> sources_;
  std::int64_t passes_ = 0;
};

}  // namespace switchyard
