#include "sources/batches.h"

#include <algorithm>

#include "core/random.h"

namespace switchyard {

Batches::Batches(const Experiment& experiment, const ExecutionContext& exec)
    : settings_(experiment.settings), exec_(exec) {
  if (const auto corpus = experiment.inputs.find("batch.corpus");
      corpus != experiment.inputs.end()) {
    const Corpus& opened = corpus_.emplace(corpus->second);
    if (settings_.batch.domains == Mixture::one || settings_.routing.source == SourceName::custom ||
        experiment.inputs.contains("routing.checkpoint")) {
      sequences_ = sequences_of(opened, settings_, settings_.batch.tokens_per_device);
    } else {
      text_.emplace(opened, settings_.seed);
    }
  }
}

void Batches::fill_input(std::int64_t step, std::span<const Routed> devices,
                         kernels::Matrix out) const {
  fill(Purpose::activations, step, devices, out);
}

Text Batches::text(std::int64_t step, std::span<const Routed> devices) const {
  const Settings::Batch& sizes = settings_.batch;
  Text all;
  for (const Routed& routed : devices) {
    const std::int64_t worth = step * settings_.devices + index(routed.device);
    if (sequences_) sequences_->append(worth, all);
    for (std::int64_t i = 0, n = sizes.tokens_per_device / sizes.sequence_length;
         i < n && !sequences_; ++i) {
      text_ ? text_->append(worth * n + i, sizes.sequence_length, all)
            : all.documents.add(sizes.sequence_length, 0);
    }
  }
  return all;
}

void Batches::fill_gradient(std::int64_t step, std::span<const Routed> devices,
                            kernels::Matrix out) const {
  fill(Purpose::output_gradient, step, devices, out);
}

void Batches::fill(Purpose purpose, std::int64_t step, std::span<const Routed> devices,
                   kernels::Matrix out) const {
  constexpr std::int64_t kRows = 256;
  const std::int32_t tokens = settings_.batch.tokens_per_device;
  exec_.threads.for_each(std::ssize(devices), [&](std::int64_t i, int /*worker*/) {
    const std::int32_t device = index(devices[i].device);
    const std::vector<std::int32_t> ids = purpose == Purpose::activations && corpus_
                                              ? text(step, devices.subspan(i, 1)).ids
                                              : std::vector<std::int32_t>();
    RandomStream stream(settings_.seed, purpose, {step, 0}, device);
    std::vector<float> staged(std::min<std::int64_t>(kRows, tokens) * out.columns);
    for (std::int64_t first = 0; first < tokens; first += kRows) {
      const std::int64_t rows = std::min(kRows, tokens - first);
      for (std::int64_t r = 0; r < rows; ++r) {
        const auto row = std::span(staged).subspan(r * out.columns, out.columns);
        if (ids.empty()) {
          stream.fill(row, 1);
        } else {
          RandomStream(settings_.seed, Purpose::embedding, {}, ids[first + r]).fill(row, 1);
        }
      }
      exec_.backend.upload(staged.data(), out.slice(i * tokens + first, rows));
    }
  });
}

}  // namespace switchyard
