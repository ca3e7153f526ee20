#include "formats/text_table.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.h"

namespace switchyard {
namespace {

char separator_of(std::string_view line) {
  for (const char separator : {'\t', ';', '|', ','}) {
    if (line.find(separator) != std::string_view::npos) return separator;
  }
  return ' ';
}

}  // namespace

std::int64_t last_number(std::string_view name) {
  if (name.ends_with(']')) name.remove_suffix(1);
  std::int64_t value = -1;
  std::from_chars(name.begin() + (name.find_last_not_of("0123456789") + 1), name.end(), value);
  return value;
}

std::vector<std::size_t> by_their_numbers(std::span<const std::string_view> names,
                                          const std::function<bool(std::size_t)>& wanted) {
  std::vector<std::size_t> columns;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (wanted(i)) columns.push_back(i);
  }
  const auto number = [&](std::size_t i) { return last_number(names[i]); };
  if (std::ranges::count(columns, -1, number) == 0) std::ranges::stable_sort(columns, {}, number);
  return columns;
}

Cells::Cells(std::string_view line) : Cells(line, separator_of(trimmed(line))) {}

Cells::Cells(std::string_view line, char between) : separator(between) {
  bool quoted = false;
  for (std::size_t first = 0, at = 0; at <= line.size(); ++at) {
    if (at < line.size()) {
      quoted = quoted != (line[at] == '"');
      if (quoted || (line[at] != separator && (separator != ' ' || line[at] != '\t'))) continue;
    }
    std::string_view cell = trimmed(line.substr(first, at - first));
    first = at + 1;
    if (cell.size() > 1 && cell.front() == '"' && cell.back() == '"') {
      cell = trimmed(cell.substr(1, cell.size() - 2));
    }
    if (separator != ' ' || !cell.empty()) text.push_back(cell);
  }
  while (!text.empty() && text.back().empty()) text.pop_back();
}

std::optional<double> Cells::number(std::size_t i) const {
  if (i >= text.size()) return std::nullopt;
  std::string digits(text[i].substr(text[i].starts_with('+') ? 1 : 0));
  if (separator == ';') std::ranges::replace(digits, ',', '.');
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  const bool whole = error == std::errc{} && end == digits.data() + digits.size();
  return whole && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

}  // namespace switchyard
