#include "render/table.h"

#include <algorithm>
#include <sstream>

#include "core/text.h"
#include "formats/unicode.h"

namespace switchyard {
namespace {

std::size_t characters(const std::string& text) { return length_of(text); }

}  // namespace

std::string columns(const std::vector<Row>& rows, const std::string& align) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], characters(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::size_t gap = widths[i] - characters(row[i]);
      const bool right = align[std::min(i, align.size() - 1)] == 'r';
      line.append(2 + (right ? gap : 0), ' ')
          .append(printable(row[i]))
          .append(right ? 0 : gap, ' ');
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

std::string wrapped(const std::string& start, const std::string& text) {
  const std::size_t indent = characters(start);
  std::string lines = start;
  std::size_t column = indent;
  std::istringstream words(printable(text));
  for (std::string word; std::getline(words, word, ' ');) {
    if (column > indent && column + 1 + characters(word) > std::size_t{kScreenColumns}) {
      lines.append("\n").append(indent, ' ');
      column = indent;
    } else if (column > indent) {
      lines += ' ';
      ++column;
    }
    lines += word;
    column += characters(word);
  }
  return lines + '\n';
}

std::int64_t width_of(std::string_view text) {
  std::int64_t widest = 0;
  for (std::size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string_view::npos;
       start = end + 1)
    widest = std::max(widest, length_of(text.substr(start, end - start)));
  return widest;
}

std::vector<Row> with_stacked_headings(std::vector<Row> rows) {
  const Row headings = rows.front();
  rows.erase(rows.begin());
  std::vector<Row> upward;
  for (std::size_t column = 0; column < headings.size(); ++column) {
    Row lines(1);
    for (const char c : headings[column]) {
      if (c != '\n') lines.back() += c;
      if (c == '\n' || c == '.') lines.emplace_back();
    }
    upward.resize(std::max(upward.size(), lines.size()), Row(headings.size()));
    for (std::size_t i = 0; i < lines.size(); ++i) upward[i][column] = lines[lines.size() - 1 - i];
  }
  rows.insert(rows.begin(), upward.rbegin(), upward.rend());
  return rows;
}

std::string in_blocks(const std::vector<Row>& rows, std::size_t labels) {
  const auto block = [&](std::size_t first, std::size_t end) {
    std::vector<Row> part;
    for (const Row& row : rows) {
      Row& cells = part.emplace_back();
      for (std::size_t i = 0; i < end; ++i)
        if (i < labels || i >= first) cells.push_back(row.at(i));
    }
    return columns(with_stacked_headings(std::move(part)), std::string(labels, 'l') + 'r');
  };
  constexpr std::size_t kFewest = 3;  // figures in a block, however wide the labels are
  const std::size_t all = rows.front().size();
  std::vector<std::string> blocks;
  for (std::size_t first = labels, end = 0; first < all; first = end) {
    end = std::min(all, first + kFewest);
    while (end < all && width_of(block(first, end + 1)) <= kScreenColumns) ++end;
    blocks.push_back(block(first, end));
  }
  return joined(blocks, "\n");
}

std::string labelled_lines(const std::vector<Row>& rows) {
  std::size_t width = 0;
  for (const Row& row : rows) width = std::max(width, characters(row.at(0)));
  std::string text;
  for (const Row& row : rows) {
    const std::string gap(width - characters(row[0]) + 2, ' ');
    text += wrapped("  " + printable(row[0]) + gap, row.at(1));
  }
  return text;
}

}  // namespace switchyard
