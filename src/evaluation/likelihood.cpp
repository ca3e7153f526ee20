#include "evaluation/likelihood.h"

#include <numeric>

#include "evaluation/sequence_reader.h"

namespace switchyard {
namespace {

constexpr const char* kScoring = "scoring the choices";

std::vector<std::int32_t> whole_of(const TokenPair& pair) {
  std::vector<std::int32_t> tokens = pair.given;
  tokens.insert(tokens.end(), pair.scored.begin(), pair.scored.end());
  return tokens;
}

std::int64_t longest_of(std::span<const TokenPair> pairs, bool given, bool scored) {
  std::int64_t longest = 1;
  for (const TokenPair& pair : pairs)
    longest = std::max(
        longest, (given ? std::ssize(pair.given) : 0) + (scored ? std::ssize(pair.scored) : 0));
  return longest;
}

/// One sequence of the cache, which works through consecutive pairs.
struct PairQueue {
  std::int32_t next, end;
  std::int32_t current = -1;
  std::vector<std::int32_t> tokens = {};  ///< of the current pair; the last is only a target

  /// Keeps what the next pair shares with this one, short of its first prediction.
  void advance(std::span<const TokenPair> pairs, KvCache& cache, std::int32_t sequence) {
    if (next == end || cache.length(sequence) + 1 < std::ssize(tokens)) return;
    current = next++;
    const std::vector<std::int32_t> before = std::exchange(tokens, whole_of(pairs[current]));
    const std::int64_t shared = std::ranges::mismatch(before, tokens).in1 - before.begin();
    cache.truncate(
        sequence, std::min({shared, cache.length(sequence), std::ssize(pairs[current].given) - 1}));
  }
};

void score_by_decoder(const SavedModel& saved, const ModelRunner& runner,
                      std::span<const TokenPair> pairs, std::span<double> sums) {
  constexpr std::int64_t kCachedTokens = 8192;
  constexpr std::int32_t kRows = 256;
  const Blocks shares{narrow<std::int32_t>(pairs.size()), runner.ranks.ranks()};
  const std::int32_t first = shares.first(index(runner.ranks.rank()));
  const std::int32_t own = shares.size(index(runner.ranks.rank()));
  const std::int64_t longest = longest_of(pairs, true, true);
  // Each sequence reads the shots for itself, so it should have many pairs.
  const Blocks parts{own, static_cast<std::int32_t>(std::clamp<std::int64_t>(
                              std::min<std::int64_t>(kCachedTokens / longest, own / 16), 1, 16))};
  std::vector<PairQueue> queues;
  queues.reserve(parts.parts);
  for (std::int32_t i = 0; i < parts.parts; ++i)
    queues.push_back({first + parts.first(i), first + parts.first(i) + parts.size(i)});

  const auto model = runner.load(saved, {.sequence_length = kRows, .devices = 1});
  SequenceReader reader(*model, kRows / 8, KvCache(runner.backend, parts.parts, longest));
  KvCache& cache = reader.cache();
  for (std::int64_t begun = 0;;) {
    runner.progress(kScoring, begun, own);
    std::vector<SequenceReader::Feed> feeds;
    begun = own;
    for (std::int32_t i = 0; i < parts.parts; ++i) {
      PairQueue& queue = queues[i];
      queue.advance(pairs, cache, i);
      begun -= queue.end - queue.next;
      const std::int64_t left = std::ssize(queue.tokens) - 1 - cache.length(i);
      if (left > 0) feeds.push_back({i, std::span(queue.tokens).subspan(cache.length(i), left)});
    }
    Transformer* const passed = reader.read(feeds);
    if (passed == nullptr) return;
    std::vector<std::int32_t> rows, targets, owners;
    for (const auto& [sequence, tokens, first_row, taken] : feeds) {
      const PairQueue& queue = queues[sequence];
      for (std::int32_t i = 0; i < taken; ++i) {
        const std::int64_t predicted = cache.length(sequence) - taken + i + 1;
        if (predicted < std::ssize(pairs[queue.current].given)) continue;
        rows.push_back(first_row + i);
        targets.push_back(queue.tokens[predicted]);
        owners.push_back(queue.current);
      }
    }
    for (std::size_t i = 0; const float loss : passed->losses(rows, targets))
      sums[owners[i++]] -= loss;
  }
}

}  // namespace

void for_each_pair(const SavedModel& saved, const ModelRunner& runner,
                   std::span<const TokenPair> pairs,
                   const std::function<void(Transformer&, const Batch&, std::size_t)>& visit) {
  const bool encodes = saved.architecture().has_encoder();
  const auto model = runner.load(
      saved, {.sequence_length = narrow<std::int32_t>(longest_of(pairs, true, !encodes)),
              .devices = 1,
              .target_length = narrow<std::int32_t>(longest_of(pairs, false, true))});
  const ModelSpec& spec = (*model)->spec();
  for (std::size_t first = 0; first < pairs.size(); first += runner.ranks.ranks()) {
    const std::size_t number = first + index(runner.ranks.rank());
    Batch batch;
    if (number < pairs.size() && encodes) {
      batch.add_pair(spec, pairs[number].given,
                     whole_of({{spec.start_token}, pairs[number].scored}), 0);
    } else if (number < pairs.size()) {
      const std::vector<std::int32_t> tokens = whole_of(pairs[number]);
      batch.add(tokens, std::ssize(tokens), 0);
    }
    batch.fill(spec, 1);
    visit(**model, batch, number);
  }
}

std::vector<double> log_likelihoods(const SavedModel& saved, const ModelRunner& runner,
                                    std::span<const TokenPair> pairs) {
  std::vector<double> sums(pairs.size());
  if (saved.architecture().has_encoder()) {
    for_each_pair(saved, runner, pairs,
                  [&](Transformer& model, const Batch& batch, std::size_t number) {
                    runner.progress(kScoring, static_cast<std::int64_t>(number), std::ssize(pairs));
                    model.forward(batch, {.padded = true});
                    const std::span<const float> losses = model.losses(batch);
                    if (number < pairs.size())
                      sums[number] = -std::accumulate(losses.begin(), losses.end(), 0.0);
                  });
  } else {
    score_by_decoder(saved, runner, pairs, sums);
  }
  fill_in(runner.ranks, sums);
  return sums;
}

}  // namespace switchyard
