#pragma once

#include "config/specs.h"

namespace switchyard {

/// What a language model reads of a corpus's sequences: they themselves or, for T5, their
/// corruptions. Those may join documents, as T5's do; each has the domain of its longest part.
class Examples {
 public:
  /// The model has the settings' sequence length.
  Examples(const Corpus& corpus, const Settings& settings, const ModelSpec& spec);

  /// The `number`-th batch, on some of the devices.
  [[nodiscard]] Batch batch(std::int64_t number, DeviceRange devices) const;

 private:
  void add_corrupted(const Text& text, std::int64_t first_sequence, Batch& batch) const;

  ModelSpec spec_;
  Marks marks_;
  std::uint64_t seed_;
  std::int32_t devices_, length_, per_device_;
  Sequences sequences_;
};

}  // namespace switchyard
