#pragma once

#include <optional>
#include <vector>

#include "model/batch.h"
#include "store/corpus.h"

namespace switchyard {

/// The training documents of a corpus, end to end in a seeded order, and then again from the start.
class TextStream {
 public:
  /// Of one domain, which may have none, or of all.
  TextStream(const Corpus& corpus, std::uint64_t seed, std::optional<std::int32_t> domain = {});

  [[nodiscard]] std::int64_t length() const { return ends_.empty() ? 0 : ends_.back(); }
  [[nodiscard]] std::span<const Document> documents() const { return documents_; }
  /// Adds the `count` tokens from i·count on.
  void append(std::int64_t i, std::int32_t count, Text& batch) const;

 private:
  const Corpus* corpus_;
  std::vector<Document> documents_;
  std::vector<std::int64_t> ends_;  ///< of each document, in the stream
};

/// Which domains a device's sequences come from.
enum class Mixture : std::uint8_t { mixed, one };

/// The stream cut into sequences, which each epoch takes once, in a new order.
class Sequences {
 public:
  Sequences(const Corpus& corpus, std::uint64_t seed, Mixture mixture,
            std::int32_t tokens_per_device, std::int32_t length);

  /// Adds the i-th device's worth.
  void append(std::int64_t i, Text& batch) const;
  /// Adds one of its sequences.
  void append(std::int64_t i, std::int32_t sequence, Text& batch) const;

 private:
  /// The place in its epoch of the i-th of `count` things that come round again.
  [[nodiscard]] std::int64_t shuffled(std::int64_t i, std::int64_t count, std::int64_t owner) const;

  std::uint64_t seed_;
  std::int32_t length_, per_device_;
  std::int32_t together_;  ///< sequences that come from one stream
  std::vector<TextStream> streams_;
  std::vector<std::int64_t> ends_;  ///< of each stream's groups of so many, in an epoch
};

}  // namespace switchyard
