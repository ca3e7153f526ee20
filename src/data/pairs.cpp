#include "data/pairs.h"

#include <algorithm>

#include "core/error.h"

namespace switchyard {

PairRows add_pair_of(const Corpus& corpus, const Document& pair, const ModelSpec& spec,
                     Batch& batch) {
  const std::int64_t length = spec.sequence_length;
  const std::int64_t target_start = pair.start + pair.input;
  const std::int64_t room = spec.has_encoder() ? spec.target_length : length;
  std::vector<std::int32_t> target =
      corpus.tokens(target_start, std::min(pair.length - pair.input, room));
  const auto end = spec.has_encoder() ? spec.end_token : spec.pair_end;
  if (end && std::ssize(target) < room) target.push_back(*end);

  if (spec.has_encoder()) {
    std::vector<std::int32_t> input = corpus.tokens(pair.start, std::min(pair.input, length - 1));
    input.push_back(spec.end_token);
    target.insert(target.begin(), spec.start_token);
    batch.add_pair(spec, input, target, pair.domain);
    return {std::ssize(target) - 1, std::ssize(input)};
  }
  // The last token is only predicted, so it takes no row.
  const std::int64_t kept = std::min(pair.input, length + 1 - std::ssize(target));
  std::vector<std::int32_t> both = corpus.tokens(target_start - kept, kept);
  both.insert(both.end(), target.begin(), target.end());
  const std::int64_t first = batch.rows();
  batch.add(both, std::ssize(both) - 1, pair.domain);
  std::fill_n(&batch.targets[first], kept - 1, Batch::kNoTarget);
  batch.pad(first + length, spec.sequence_length);
  return {std::ssize(both) - 1, 0};
}

Pairs::Pairs(const Corpus& corpus, std::uint64_t seed) : corpus_(&corpus), seed_(seed) {
  std::ranges::remove_copy_if(corpus.documents(), std::back_inserter(pairs_), &Document::held_out);
  if (pairs_.empty()) refuse("{}: has no pair that is not held out", corpus.name());
}

void Pairs::append(std::int64_t i, const ModelSpec& spec, Batch& batch) const {
  const Shuffle order(RandomStream(seed_, Purpose::sequence_order, {i / count()}), count());
  add_pair_of(*corpus_, pairs_[order(i % count())], spec, batch);
}

}  // namespace switchyard
