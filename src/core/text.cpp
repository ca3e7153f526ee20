#include "core/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "core/error.h"

namespace switchyard {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replace = diagonal + (letter == b[j] ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replace, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

}  // namespace

std::string folded(std::string_view name) {
  std::string result(trimmed(name));
  for (char& c : result) {
    c = c == '_' || c == ' ' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return result;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

std::string joined(std::span<const std::string> parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](unsigned char c) { return c < 0x20 || c == 0x7F; }, '?');
  return result;
}

std::string abridged(std::string_view text, std::size_t most) {
  if (text.size() <= most) return std::string(text);
  const auto character_at = [&](std::size_t at) {
    while (at > 0 && (static_cast<unsigned char>(text[at]) & 0xC0) == 0x80) --at;
    return at;
  };
  return fmt::format("{} … {}", text.substr(0, character_at(most / 2)),
                     text.substr(character_at(text.size() - most / 2)));
}

std::string suggestion(std::string_view unknown, std::span<const std::string> known) {
  const std::string typed = folded(unknown.substr(0, 200));
  // A key under the wrong table, or a name cut short, is nearer than its spelling says.
  const auto distance = [&](const std::string& candidate) {
    const std::string name = folded(candidate);
    const std::size_t whole = 2 * edit_distance(typed, name);
    const bool related = last_part(typed) == last_part(name) ||
                         (typed.size() > 2 && name.find(typed) != std::string::npos);
    return related ? std::min<std::size_t>(whole, 3) : whole;
  };
  std::string question =
      fmt::format("did you mean \"{}\"?", *std::ranges::min_element(known, {}, distance));
  if (known.size() == 1 || known.size() > 16) return question;
  return fmt::format("{} (known: {})", question, joined(known, ", "));
}

std::size_t find_name(std::string_view name, std::span<const std::string> known,
                      std::string_view where, std::string_view what) {
  const auto found = std::ranges::find(known, folded(name), folded);
  if (found == known.end()) {
    refuse("{}: unknown {} \"{}\"; {}", where, what, name, suggestion(name, known));
  }
  return found - known.begin();
}

std::string counted(std::int64_t n, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(n), noun, n == 1 ? "" : "s");
}

std::string with_commas(std::int64_t n) {
  return n < 0 ? fmt::format("{}", n) : fmt::format("{}", fmt::group_digits(n));
}

}  // namespace switchyard
