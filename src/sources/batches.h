#pragma once

#include <optional>
#include <span>
#include <vector>

#include "experiment/experiment.h"
#include "layer/execution_context.h"
#include "plan/tally.h"

namespace switchyard {

/// What enters the layers. Values are uniform with variance 1.
class Batches {
 public:
  Batches(const Experiment& experiment, const ExecutionContext& exec);

  /// The devices' tokens through the seeded embedding or, without a corpus, random activations.
  void fill_input(std::int64_t step, std::span<const Routed> devices, kernels::Matrix out) const;
  /// The ids and the documents of those tokens. Without a corpus there are no ids, and each
  /// sequence is a document.
  [[nodiscard]] Text text(std::int64_t step, std::span<const Routed> devices) const;
  /// The seeded gradient of the last layer's output.
  void fill_gradient(std::int64_t step, std::span<const Routed> devices, kernels::Matrix out) const;

 private:
  void fill(Purpose purpose, std::int64_t step, std::span<const Routed> devices,
            kernels::Matrix out) const;

  const Settings& settings_;
  const ExecutionContext& exec_;
  std::optional<Corpus> corpus_;
  std::optional<TextStream> text_;
  std::optional<Sequences> sequences_;  ///< in place of the plain stream
};

}  // namespace switchyard
