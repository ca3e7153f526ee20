#include "formats/text_table.h"

#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <memory>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "core/interrupt.h"
#include "core/text.h"

namespace switchyard {
namespace {

constexpr std::size_t kLineLimit = std::size_t{1} << 30;

char separator_of(std::string_view line) {
  for (const char separator : {'\t', ';', '|', ','}) {
    if (line.find(separator) != std::string_view::npos) return separator;
  }
  return ' ';
}

/// Until `visit` returns false.
void read_lines(const std::filesystem::path& file,
                const std::function<bool(std::string_view, std::int64_t)>& visit) {
  std::string line;
  std::int64_t number = 0;
  bool going = true;
  bool after_return = false;
  const auto finish_line = [&] {
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    ++number;
    if (!trimmed(line).empty()) going = visit(line, number);
    line.clear();
  };
  for_each_block(file, [&](std::string_view rest) {
    while (going && !rest.empty()) {
      if (std::exchange(after_return, false) && rest.front() == '\n') rest.remove_prefix(1);
      const auto* const end =
          std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; });
      line.append(rest.begin(), end);
      if (line.size() > kLineLimit)
        refuse("{}:{}: is longer than the limit of 1 GiB", file.string(), number + 1);
      if (end == rest.end()) break;
      after_return = *end == '\r';
      rest = {end + 1, rest.end()};
      finish_line();
    }
    return going;
  });
  if (going) finish_line();
}

}  // namespace

void for_each_block(const std::filesystem::path& file,
                    const std::function<bool(std::string_view)>& take) {
  if (!is_fifo(file)) std::ignore = open_input(file);
  // zlib passes a file that is not gzipped through unchanged.
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> opened(gzopen(file.c_str(), "rb"), gzclose);
  std::string block(1 << 16, '\0');
  for (int size = 0; (size = gzread(opened.get(), block.data(), block.size())) > 0;) {
    check_interrupt();
    const std::string_view text(block.data(), size);
    if (text.find('\0') != std::string_view::npos) {
      refuse("{}: is not UTF-8 text (it has NUL bytes); save it as such, or convert it with iconv",
             file.string());
    }
    if (!take(text)) return;
  }
  int status = Z_OK;
  const char* reason = gzerror(opened.get(), &status);
  if (status != Z_OK) refuse("{}; the file is cut off or damaged", reason);
}

void for_each_line(const std::filesystem::path& file,
                   const std::function<void(std::string_view, std::int64_t)>& visit) {
  read_lines(file, [&](std::string_view line, std::int64_t number) {
    visit(line, number);
    return true;
  });
}

std::vector<std::string> first_lines(const std::filesystem::path& file) {
  std::vector<std::string> lines;
  read_lines(file, [&](std::string_view line, std::int64_t /*number*/) {
    if (!trimmed(line).starts_with('#')) lines.emplace_back(line);
    return lines.size() < 20 && line.size() < 1 << 20;
  });
  return lines;
}

std::vector<std::size_t> by_their_numbers(const Cells& header,
                                          const std::function<bool(std::size_t)>& wanted) {
  std::vector<std::size_t> columns;
  for (std::size_t i = 0; i < header.text.size(); ++i) {
    if (wanted(i)) columns.push_back(i);
  }
  const auto number = [&](std::size_t i) {
    const std::string_view name = header.text[i];
    std::int64_t value = -1;
    std::from_chars(name.begin() + (name.find_last_not_of("0123456789") + 1), name.end(), value);
    return value;
  };
  if (std::ranges::count(columns, -1, number) == 0) std::ranges::stable_sort(columns, {}, number);
  return columns;
}

std::vector<std::size_t> columns_named(const Cells& header, std::span<const char* const> names) {
  for (const char* name : names) {
    std::vector<std::size_t> columns = by_their_numbers(header, [&](std::size_t i) {
      const std::string own = folded(header.text[i]);
      return own.substr(0, own.find_last_not_of("0123456789-.[]") + 1) == folded(name);
    });
    if (!columns.empty()) return columns;
  }
  return {};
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
