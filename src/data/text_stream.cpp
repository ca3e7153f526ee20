#include "data/text_stream.h"

#include <algorithm>

#include "core/blocks.h"
#include "core/error.h"
#include "core/random.h"

namespace switchyard {

TextStream::TextStream(const Corpus& corpus, std::uint64_t seed, std::optional<std::int32_t> domain)
    : corpus_(&corpus) {
  std::vector<Document> all;
  std::ranges::copy_if(corpus.documents(), std::back_inserter(all),
                       [&](const Document& d) { return d.domain == domain.value_or(d.domain); });
  const Shuffle shuffle(RandomStream(seed, Purpose::document_order, {}, domain.value_or(-1) + 1),
                        std::ssize(all));
  for (std::int64_t i = 0; i < std::ssize(all); ++i) {
    const Document& document = all[shuffle(i)];
    if (document.held_out || document.length == 0) continue;
    documents_.push_back(document);
    ends_.push_back(length() + document.length);
  }
  if (ends_.empty() && !domain) refuse("{}: has no text that is not held out", corpus.name());
}

void TextStream::append(std::int64_t i, std::int32_t count, Text& batch) const {
  auto at = static_cast<std::int64_t>(__int128_t{i} * count % length());
  for (const std::int64_t end = batch.rows() + count; batch.rows() < end;) {
    const auto number = std::ranges::upper_bound(ends_, at) - ends_.begin();
    const Document& document = documents_[number];
    const std::int64_t left = ends_[number] - at;
    const std::int64_t taken = std::min(left, end - batch.rows());
    batch.add(corpus_->tokens(document.start + document.length - left, std::min(left, taken + 1)),
              taken, document.domain);
    at = (at + taken) % length();
  }
}

Sequences::Sequences(const Corpus& corpus, std::uint64_t seed, Mixture mixture,
                     std::int32_t tokens_per_device, std::int32_t length)
    : seed_(seed),
      length_(length),
      per_device_(tokens_per_device / length),
      together_(mixture == Mixture::one ? per_device_ : 1) {
  if (mixture == Mixture::mixed) streams_.emplace_back(corpus, seed);
  for (std::int32_t d = 0; mixture == Mixture::one && d < std::ssize(corpus.domains()); ++d) {
    streams_.emplace_back(corpus, seed, d);
  }
  for (const TextStream& stream : streams_) {
    ends_.push_back((ends_.empty() ? 0 : ends_.back()) +
                    divide_up(stream.length(), std::int64_t{length} * together_));
  }
}

std::int64_t Sequences::shuffled(std::int64_t i, std::int64_t count, std::int64_t owner) const {
  return Shuffle(RandomStream(seed_, Purpose::sequence_order, {i / count}, owner),
                 count)(i % count);
}

void Sequences::append(std::int64_t i, std::int32_t sequence, Text& batch) const {
  const std::int64_t group = i * (per_device_ / together_) + sequence / together_;
  const std::int64_t place = shuffled(group, ends_.back(), 0);
  const auto stream = std::ranges::upper_bound(ends_, place) - ends_.begin();
  const std::int64_t before = stream == 0 ? 0 : ends_[stream - 1];
  const std::int64_t count = (ends_[stream] - before) * together_;
  const std::int64_t first = group / ends_.back() * count + (place - before) * together_;
  streams_[stream].append(shuffled(first + sequence % together_, count, stream + 1), length_,
                          batch);
}

void Sequences::append(std::int64_t i, Text& batch) const {
  for (std::int32_t sequence = 0; sequence < per_device_; ++sequence) append(i, sequence, batch);
}

}  // namespace switchyard
