#include "sources/examples.h"

#include "config/job_sizes.h"

namespace switchyard {

Examples::Examples(const Corpus& corpus, const Experiment& experiment, const ModelSpec& spec)
    : spec_(spec),
      marks_(spec.marks(corpus.vocabulary())),
      seed_(experiment.settings.seed),
      devices_(experiment.settings.devices),
      length_(spec.text_length()),
      per_device_(experiment.settings.batch.tokens_per_device / spec.sequence_length),
      sequences_(corpus, seed_, experiment.settings.batch.domains,
                 tokens_read(experiment.settings) / spec.sequence_length * length_, length_) {
  if (corpus.has_pairs()) pairs_.emplace(corpus, seed_);
  if (experiment.settings.schedules())
    scheduler_ =
        std::make_unique<DocumentScheduler>(experiment.settings, experiment.topology.node_size());
}

void Examples::add_corrupted(const Text& text, std::int64_t first_sequence, Batch& batch) const {
  const Documents& runs = text.documents;
  for (std::int64_t i = 0; i < per_device_; ++i) {
    const auto size = [&](std::int64_t run) { return runs.bounds[run + 1] - runs.bounds[run]; };
    std::int64_t longest = runs.of_row[i * length_];
    for (std::int64_t run = longest; run <= runs.of_row[(i + 1) * length_ - 1]; ++run)
      longest = size(run) > size(longest) ? run : longest;
    const std::int64_t number = first_sequence + i;
    const auto [input, output] =
        corrupt(std::span(text.ids).subspan(i * length_, length_), spec_.spans, marks_,
                RandomStream(seed_, Purpose::spans, {number >> 31}, number & INT32_MAX));
    batch.add_pair(spec_, input, output, runs.domain[longest]);
  }
}

Batch Examples::batch(std::int64_t number, DeviceRange devices,
                      const Arrangement* arrangement) const {
  Batch batch;
  for (std::int32_t i = 0; i < devices.count; ++i) {
    const std::int64_t worth = number * devices_ + index(devices[i]);
    if (arrangement != nullptr) {
      for (const auto [home, place] : arrangement->by_device[index(devices[i])])
        sequences_.append(number * devices_ + index(home), place, batch);
      batch.fill(spec_, std::int64_t{i + 1} * per_device_);
    } else if (pairs_) {
      for (std::int64_t j = 0; j < per_device_; ++j)
        pairs_->append(worth * per_device_ + j, spec_, batch);
    } else if (spec_.has_encoder()) {
      Text plain;
      sequences_.append(worth, plain);
      add_corrupted(plain, worth * per_device_, batch);
    } else {
      sequences_.append(worth, batch);
    }
  }
  return batch;
}

Batch Examples::batch_for(Transformer& model, std::int64_t number,
                          std::span<const Placement> placements) {
  const ExecutionContext& exec = model.exec();
  if (!scheduler_) return batch(number, exec.devices());
  model.forward(batch(number, exec.devices(), &scheduler_->plain()), {.step = number});
  for (std::int32_t layer = 0; layer < std::ssize(placements); ++layer) {
    for (const Routed& routed : model.layer(layer).saved().devices)
      scheduler_->observe(routed.device, routed.asked, placements[layer]);
  }
  const Arrangement arrangement = scheduler_->arrange(exec.transport);
  return batch(number, exec.devices(), &arrangement);
}

}  // namespace switchyard
