#include "core/toml_limits.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"

namespace switchyard {
namespace {

constexpr std::int64_t kMostKeyParts = 16;
constexpr std::int64_t kMostKeyBytes = 256;
constexpr std::int64_t kMostTextBytes = 1'000'000;
constexpr std::int64_t kMostTomlDepth = 16;
constexpr std::int64_t kMostTomlKeys = 20'000;  // parts of keys and of tables' names, in all
constexpr std::int64_t kMostInlineKeys = 200'000;
constexpr std::int64_t kMostListItems = 1'000'000;

/// The position of the last character of the string that opens at `at`.
std::size_t end_of_toml_string(std::string_view text, std::size_t at) {
  const char quote = text[at];
  const std::string triple(3, quote);
  const bool long_form = text.substr(at, 3) == triple;
  for (at += long_form ? 3 : 1; at < text.size(); ++at) {
    if (text[at] == '\\' && quote == '"') {
      ++at;
    } else if (!long_form && (text[at] == quote || text[at] == '\n')) {
      return at;
    } else if (text[at] == quote && text.substr(at, 3) == triple) {
      // Up to two more quotes belong to it.
      return std::min(text.find_first_not_of(quote, at), at + 5) - 1;
    }
  }
  return text.size();
}

}  // namespace

std::optional<TomlExcess> toml_excess(std::string_view text) {
  std::int64_t parts = 1, depth = 0, keys = 0, inline_keys = 0, items = 0;
  bool in_value = false;  // after the = of a line
  for (std::size_t start = 0, at = 0; at < text.size(); ++at) {
    const char c = text[at];
    const auto excess = [&](const char* what, std::int64_t limit, const char* unit) {
      return TomlExcess{
          1 + std::size_t(std::ranges::count(text.substr(0, at), '\n')),
          fmt::format("{} more than the limit of {} {}", what, with_commas(limit), unit)};
    };
    if (c == '"' || c == '\'') {
      const std::size_t end = end_of_toml_string(text, at);
      if (end - at > kMostTextBytes + 1) return excess("has a text of", kMostTextBytes, "bytes");
      at = end;
    }
    if (c == '#') at = std::min(text.find('\n', at), text.size()) - 1;
    parts += c == '.' ? 1 : 0;
    const bool separates =
        c == '\n' || c == ',' || c == '=' || c == '[' || c == ']' || c == '{' || c == '}';
    if (!separates && parts <= kMostKeyParts) continue;

    const bool ends_key = c == '=' || (c == ']' && !in_value);
    if (ends_key) (in_value && parts == 1 ? inline_keys : keys) += parts;
    depth += c == '[' || c == '{' ? 1 : (c == ']' || c == '}') && depth > 0 ? -1 : 0;
    items += c == ',' ? 1 : 0;
    in_value = c == '=' || (in_value && (c != '\n' || depth > 0));
    if (parts > kMostKeyParts) return excess("has a key of", kMostKeyParts, "dotted parts");
    if (ends_key && std::ssize(trimmed(text.substr(start, at - start))) > kMostKeyBytes)
      return excess("has a key of", kMostKeyBytes, "bytes");
    if (depth > kMostTomlDepth) return excess("nests lists or tables", kMostTomlDepth, "deep");
    if (keys > kMostTomlKeys) return excess("has", kMostTomlKeys, "keys and tables");
    if (inline_keys > kMostInlineKeys) return excess("has", kMostInlineKeys, "keys inside { }");
    if (items > kMostListItems) return excess("has", kMostListItems, "values in lists");
    parts = 1;
    start = at + 1;
  }
  return std::nullopt;
}

}  // namespace switchyard
