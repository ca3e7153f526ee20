#include "formats/bpe.h"

#include <queue>

#include "formats/unicode.h"

namespace switchyard {

Bpe::Bpe(const JsonSection& model)
    : fuses_unknown_(model["fuse_unk"].flag(false)),
      takes_whole_words_(model["ignore_merges"].flag(false)) {
  if (!model["type"].is_null() && model["type"].text() != "BPE") model["type"].refuse_text("BPE");
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const nlohmann::json& value = model[key].value();
    model[key].expect(value.is_null() || value == "" || value == 0, "null");
  }
  const JsonSection vocabulary = model["vocab"];
  vocabulary.expect(vocabulary.value().is_object() && !vocabulary.value().empty(),
                    "an object from pieces to their ids");
  for (const auto& item : vocabulary.value().items()) {
    vocabulary.expect(is_whole(item.value(), 0, kMostTokenId), "an object of ids below 16,777,216");
    ids_.emplace(item.key(), item.value().get<std::int32_t>());
  }
  read_merges(model["merges"]);
  const bool has_bytes = model["byte_fallback"].flag(false);
  for (int byte = 0; byte < 256; ++byte)
    byte_ids_[byte] = has_bytes ? id_of(fmt::format("<0x{:02X}>", byte)) : -1;
  if (!model["unk_token"].is_null()) unknown_ = id_of(model["unk_token"].text());
}

std::int32_t Bpe::id_of(const std::string& piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? -1 : found->second;
}

void Bpe::read_merges(const JsonSection& merges) {
  merges.expect(merges.value().is_array(), "a list");
  for (std::int32_t rank = 0; const nlohmann::json& merge : merges.value()) {
    std::string left;
    std::string right;
    if (merge.is_string()) {  // as older files have it
      const auto& both = merge.get_ref<const std::string&>();
      left = both.substr(0, both.find(' '));
      right = both.substr(std::min(left.size() + 1, both.size()));
    } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() &&
               merge[1].is_string()) {
      left = merge[0];
      right = merge[1];
    }
    const std::array ids{id_of(left), id_of(right), id_of(left + right)};
    if (std::ranges::min(ids) < 0 || left.empty() || right.empty())
      refuse("{}[{}] must be two pieces of the vocabulary that make a third", merges.where(), rank);
    merges_[pair_of(ids[0], ids[1])] = {rank++, ids[2]};
  }
}

std::vector<std::int32_t> Bpe::spell(std::string_view word) const {
  std::vector<std::int32_t> ids;
  for (bool after_unknown = false; !word.empty();) {
    const std::string character(word.substr(0, first_character(word).bytes));
    word.remove_prefix(character.size());
    const auto byte_id = [&](char byte) { return byte_ids_[byte & 0xFF]; };
    const bool fuses = std::exchange(after_unknown, false) && fuses_unknown_;
    if (const std::int32_t id = id_of(character); id >= 0) {
      ids.push_back(id);
    } else if (std::ranges::all_of(character, [&](char byte) { return byte_id(byte) >= 0; })) {
      std::ranges::transform(character, std::back_inserter(ids), byte_id);
    } else if (unknown_ >= 0) {
      if (!fuses) ids.push_back(unknown_);
      after_unknown = true;
    }
  }
  return ids;
}

void Bpe::encode(const std::string& word, std::vector<std::int32_t>& out) const {
  if (const std::int32_t whole = takes_whole_words_ ? id_of(word) : -1; whole >= 0)
    return out.push_back(whole);
  // A list of symbols, and a heap of its neighbours' merges: the lowest rank, and then the
  // leftmost.
  constexpr std::int32_t kMerged = -1;
  std::vector<std::int32_t> ids = spell(word);
  const auto end = static_cast<std::int32_t>(ids.size());
  std::vector<std::int32_t> before(end + 1);
  std::vector<std::int32_t> after(end);
  for (std::int32_t i = 0; i < end; ++i) before[i] = i - 1, after[i] = i + 1;
  const auto merge_at = [&](std::int32_t i) -> const Merge* {
    if (i < 0 || ids[i] == kMerged || after[i] == end) return nullptr;
    const auto found = merges_.find(pair_of(ids[i], ids[after[i]]));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Candidate = std::pair<std::int32_t, std::int32_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> heap;
  const auto offer = [&](std::int32_t i) {
    if (const Merge* merge = merge_at(i)) heap.emplace(merge->rank, i);
  };
  for (std::int32_t i = 0; i < end; ++i) offer(i);
  while (!heap.empty()) {
    const auto [rank, i] = heap.top();
    heap.pop();
    const Merge* const merge = merge_at(i);
    if (merge == nullptr || merge->rank != rank) continue;
    ids[i] = merge->result;
    ids[after[i]] = kMerged;
    after[i] = after[after[i]];
    before[after[i]] = i;
    offer(before[i]);
    offer(i);
  }
  std::ranges::remove_copy(ids, std::back_inserter(out), kMerged);
}

}  // namespace switchyard
