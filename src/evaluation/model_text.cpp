#include "evaluation/model_text.h"

#include <fmt/core.h>

#include <algorithm>

namespace switchyard {
namespace {

std::string sentinel_text(std::int32_t number) { return fmt::format("<extra_id_{}>", number); }

}  // namespace

ModelText::ModelText(const SavedModel& saved)
    : tokenizer_(read_tokenizer(saved.file().tokenizer(), saved.file().name())),
      marked_(saved.spec().has_encoder()),
      marks_(saved.spec().marks(tokenizer_->vocabulary())) {
  saved.check_pieces(tokenizer_->vocabulary());
}

bool ModelText::is_sentinel(std::int32_t id) const {
  return marked_ && id >= tokenizer_->vocabulary() && id <= marks_.first_sentinel;
}

std::vector<std::int32_t> ModelText::encode(std::string_view text) const {
  if (!marked_) return tokenizer_->encode(text);
  std::vector<std::pair<std::string, std::int32_t>> spelt{{"</s>", marks_.end}};
  for (std::int32_t i = 0; is_sentinel(marks_.first_sentinel - i); ++i)
    spelt.emplace_back(sentinel_text(i), marks_.first_sentinel - i);
  std::vector<std::int32_t> ids;
  for (std::size_t at = 0; (at = text.find('<', at)) != std::string_view::npos;) {
    const auto mark = std::ranges::find_if(
        spelt, [&](const auto& one) { return text.substr(at).starts_with(one.first); });
    if (mark == spelt.end()) {
      ++at;
      continue;
    }
    std::ranges::copy(tokenizer_->encode(text.substr(0, at)), std::back_inserter(ids));
    ids.push_back(mark->second);
    text.remove_prefix(std::exchange(at, 0) + mark->first.size());
  }
  std::ranges::copy(tokenizer_->encode(text), std::back_inserter(ids));
  ids.push_back(marks_.end);
  return ids;
}

std::vector<std::int32_t> ModelText::encode_open(std::string_view text) const {
  std::vector<std::int32_t> ids = encode(text);
  ids.resize(ids.size() - tokenizer_->appended() - (marked_ ? 1 : 0));
  return ids;
}

std::string ModelText::decode(std::span<const std::int32_t> ids) const {
  if (!marked_) return tokenizer_->decode(ids);
  const std::int32_t unknown = tokenizer_->specials().unknown;
  std::string text;
  while (true) {
    const auto mark = std::ranges::find_if(
        ids, [&](std::int32_t id) { return id == unknown || id >= tokenizer_->vocabulary(); });
    text += tokenizer_->decode({ids.begin(), mark});
    if (mark == ids.end()) return text;
    if (is_sentinel(*mark)) text += sentinel_text(marks_.first_sentinel - *mark);
    if (*mark == unknown) text += "<unk>";
    ids = {mark + 1, ids.end()};
  }
}

}  // namespace switchyard
