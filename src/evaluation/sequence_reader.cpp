#include "evaluation/sequence_reader.h"

namespace switchyard {

SequenceReader::SequenceReader(LoadedModel& model, std::int32_t few_rows, KvCache cache)
    : many_(model), cache_(std::move(cache)) {
  if (!model->spec().has_encoder() && few_rows < model->spec().layer.tokens)
    few_.emplace(model, few_rows);
}

Transformer* SequenceReader::read(std::span<Feed> feeds) {
  std::int64_t tokens = 0;
  for (const Feed& feed : feeds) tokens += std::ssize(feed.tokens);
  const std::int64_t most = std::ranges::max(gather_all(many_->exec().transport, tokens));
  if (most == 0) return nullptr;
  Transformer& model = few_ && most <= (*few_)->spec().layer.tokens ? **few_ : *many_;
  const ModelSpec& spec = model.spec();
  const std::int64_t rows = spec.layer_of(Side::decoder).tokens;

  Batch batch;
  std::vector<KvCache::Run> runs;
  for (Feed& feed : feeds) {
    feed.first_row = static_cast<std::int32_t>(batch.rows());
    feed.taken = static_cast<std::int32_t>(std::min(std::ssize(feed.tokens), rows - batch.rows()));
    if (feed.taken == 0) continue;
    runs.push_back({feed.sequence, feed.taken});
    if (spec.has_encoder()) {
      batch.add_pair(spec, sources_[feed.sequence], std::array{feed.tokens.front(), 0}, 0);
    } else {
      batch.add(feed.tokens.first(feed.taken), feed.taken, 0);
    }
  }
  batch.fill(spec, spec.layer.tokens / spec.sequence_length);
  cache_.begin_pass(runs, rows);
  model.forward(batch, {.step = passes_++, .padded = true, .cache = &cache_});
  return &model;
}

}  // namespace switchyard
