#include "render/table.h"

#include <algorithm>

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

}  // namespace switchyard
