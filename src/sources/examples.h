#pragma once

#include "data/pairs.h"
#include "experiment/experiment.h"
#include "model/transformer.h"
#include "sources/document_scheduler.h"

namespace switchyard {

/// What a language model reads of a corpus's sequences: they themselves or, for T5, their
/// corruptions. Those may join documents, as T5's do; each has the domain of its longest part.
/// Of a corpus of pairs, it reads one in each sequence.
class Examples {
 public:
  /// The model has the settings' sequence length.
  Examples(const Corpus& corpus, const Experiment& experiment, const ModelSpec& spec);

  /// The `number`-th batch, on some of the devices.
  [[nodiscard]] Batch batch(std::int64_t number, DeviceRange devices,
                            const Arrangement* arrangement = nullptr) const;
  /// Collective. The same on the model's devices. With a scheduler, the model reads it once to
  /// learn where its sequences should go.
  [[nodiscard]] Batch batch_for(Transformer& model, std::int64_t number,
                                std::span<const Placement> placements);
  /// Null if the experiment has none.
  [[nodiscard]] DocumentScheduler* scheduler() { return scheduler_.get(); }

 private:
  void add_corrupted(const Text& text, std::int64_t first_sequence, Batch& batch) const;

  ModelSpec spec_;
  Marks marks_;
  std::uint64_t seed_;
  std::int32_t devices_, length_, per_device_;
  Sequences sequences_;
  std::optional<Pairs> pairs_;
  std::unique_ptr<DocumentScheduler> scheduler_;
};

}  // namespace switchyard
