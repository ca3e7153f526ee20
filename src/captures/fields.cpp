#include "captures/fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "formats/text_table.h"
#include "routing/assignments.h"

namespace switchyard {
namespace {

/// By field. Of several in one file, the first counts.
const std::array<std::vector<std::string_view>, 8> kUsualNames = {{
    {"topk_ids", "expert_ids", "experts", "topk_experts", "selected_experts", "routed_experts",
     "expert_id", "expert", "topk_idx", "topk_index", "topk_indices"},
    {"topk_weights", "gate_weights", "weights", "weight", "routing_weights", "scores", "score",
     "expert_weights", "topk_scores", "topk_probs"},
    {"layer", "layer_id", "layer_idx", "layer_index"},
    {"req_id", "request_id", "document", "doc_id", "seq_id", "document_id", "sequence_id",
     "prompt_id", "sample_id"},
    {"token_idx", "token_index", "position", "token", "token_pos", "token_position", "pos"},
    {"choice", "k"},
    {"count", "counts", "tokens", "num_tokens", "load", "token_count", "n_tokens", "frequency",
     "activation_count", "logical_count"},
    {"step", "iteration", "forward_pass_id"},
}};

/// In lower case, and without a number at the end.
std::string stem_of(std::string_view name) {
  std::string own = folded(name.substr(0, 100));
  own.resize(own.find_last_not_of("0123456789-.[]#") + 1);
  return own;
}

std::string without_dashes(std::string name) {
  std::erase(name, '-');
  return name;
}

/// "Chosen Expert IDs" and "moe_layer_no" say no more than "expert" and "layer"; "num_experts"
/// does.
bool only_says(std::string_view stem, const std::string& noun) {
  static const std::set<std::string_view> kBefore = {"chosen",    "selected", "routed",  "active",
                                                     "activated", "assigned", "top",     "k",
                                                     "topk",      "moe",      "logical", "model"};
  static const std::set<std::string_view> kAfter = {"id",  "ids",    "idx", "index", "indices",
                                                    "num", "number", "no",  "name",  "list"};
  const std::vector<std::string_view> words = Cells(stem, '-').text;
  const auto at = std::ranges::find_if(words, [](auto word) { return !kBefore.contains(word); });
  return at != words.end() && (*at == noun || (noun == "expert" && *at == "experts")) &&
         std::all_of(at + 1, words.end(), [](auto word) { return kAfter.contains(word); });
}

}  // namespace

Fields::Fields(std::span<const std::string_view> names, const GivenFields& given) : given_(given) {
  if (std::ssize(names) > 2 * std::int64_t{kMaxExperts}) return;  // no header
  names_.assign(names.begin(), names.end());
  std::vector<std::string> stems;
  std::vector<std::string> keys;
  for (const std::string_view name : names)
    keys.push_back(without_dashes(stems.emplace_back(stem_of(name))));
  std::vector<bool> taken(names.size());
  const auto claim = [&](Field field, const auto& wanted) {
    std::vector<std::size_t>& own = columns_.at(static_cast<std::size_t>(field));
    if (!own.empty()) return;
    own = by_their_numbers(names, [&](std::size_t i) { return !taken[i] && wanted(i); });
    for (const std::size_t i : own) taken[i] = true;
  };
  const auto claim_named = [&](Field field, std::string_view name) {
    const std::string key = without_dashes(folded(name));
    claim(field, [&](std::size_t i) { return keys[i] == key; });
  };

  for (const auto& entry : given) {
    if (entry.second.empty()) continue;
    claim(entry.first, [&](std::size_t i) { return folded(names[i]) == folded(entry.second); });
    claim_named(entry.first, entry.second);
  }
  for (std::size_t field = 0; field < kUsualNames.size(); ++field) {
    if (given.contains(Field(field))) continue;
    for (const std::string_view name : kUsualNames[field]) claim_named(Field(field), name);
  }
  for (const Field field : {Field::experts, Field::layer}) {
    std::set<std::string> likely;
    for (const std::string& stem : stems) {
      if (only_says(stem, field == Field::layer ? "layer" : "expert")) likely.insert(stem);
    }
    if (likely.size() == 1 && !given.contains(field)) claim_named(field, *likely.begin());
  }
}

std::vector<std::string> Fields::unread() const {
  std::vector<std::string> left = names_;
  for (std::size_t field = 0; Field(field) != Field::count; ++field) {
    for (const std::size_t i : columns_[field]) left[i].clear();
  }
  std::erase_if(left, [](const std::string& name) { return name.empty() || name == "type"; });
  return left;
}

void Fields::check(const std::string& where) const {
  for (const auto& [field, name] : given_) {
    if (name.empty() || has(field)) continue;
    refuse("{}: has no \"{}\", which --column names; {}", where, name, suggestion(name, names_));
  }
  const auto of_a_layer = [](const std::string& name) {
    const std::string own = folded(name);
    return own.find("layer") != std::string::npos && own.find("layers") == std::string::npos;
  };
  if ((*this)[Field::layer].size() > 1 || (!has(Field::layer) && !given_.contains(Field::layer) &&
                                           std::ranges::any_of(unread(), of_a_layer)))
    refuse_without(Field::layer, where);
}

void Fields::refuse_without(Field field, const std::string& where) const {
  const auto i = static_cast<std::size_t>(field);
  refuse("{}: has the fields {}, but none named \"{}\"; say which it is, with --column {}=NAME",
         where, joined(names_, ", ").substr(0, 200), kUsualNames.at(i).front(), kFieldNames[i]);
}

std::int64_t layer_in(std::string_view label) {
  if (const auto number = Cells(label, '\n').number(0))
    return *number >= 0 && *number < 1e6 && *number == std::floor(*number) ? std::llround(*number)
                                                                           : -1;
  constexpr std::string_view kDigits = "0123456789";
  const std::size_t first = label.find_first_of(kDigits);
  if (first == std::string_view::npos) return -1;
  std::int32_t layer = -1;
  const char* const end = std::from_chars(label.begin() + first, label.end(), layer).ptr;
  return label.find_first_of(kDigits, end - label.begin()) == std::string_view::npos ? layer : -1;
}

}  // namespace switchyard
