#include "sources/examples.h"

namespace switchyard {

Examples::Examples(const Corpus& corpus, const Settings& settings, const ModelSpec& spec)
    : spec_(spec),
      marks_(spec.marks(corpus.vocabulary())),
      seed_(settings.seed),
      devices_(settings.devices),
      length_(spec.text_length()),
      per_device_(settings.batch.tokens_per_device / spec.sequence_length),
      sequences_(corpus, seed_, settings.batch.domains, per_device_ * length_, length_) {}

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

Batch Examples::batch(std::int64_t number, DeviceRange devices) const {
  Batch batch;
  for (std::int32_t i = 0; i < devices.count; ++i) {
    const std::int64_t worth = number * devices_ + index(devices[i]);
    Text plain;
    sequences_.append(worth, spec_.has_encoder() ? plain : batch);
    if (spec_.has_encoder()) add_corrupted(plain, worth * per_device_, batch);
  }
  return batch;
}

}  // namespace switchyard
