#include "formats/matrix_file.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "formats/text_table.h"

namespace switchyard {
namespace {

/// So that sums of bytes, in halves, stay within 63 bits.
constexpr double kMaxTotal = 1e18;

/// An empty corner, and then names or a count: a table with its rows and columns labelled, as
/// pandas writes it.
bool names_columns(const Cells& cells) {
  const double first = cells.number(1) == 1.0 ? 1 : 0;
  for (std::size_t i = 1; i < cells.text.size(); ++i) {
    const double count = first + static_cast<double>(i - 1);
    if (cells.number(i).value_or(count) != count) return false;
  }
  return cells.text[0].empty();
}

/// A title, a comment, or column names.
bool is_heading(const Cells& cells) {
  std::size_t numbers = 0;
  for (std::size_t i = 0; i < cells.text.size(); ++i) numbers += cells.number(i) ? 1 : 0;
  return !cells.number(0) && (cells.separator == ' ' || 2 * numbers < cells.text.size());
}

}  // namespace

ByteMatrix read_matrix(const std::filesystem::path& file, std::int32_t devices) {
  ByteMatrix matrix;
  std::int32_t rows = 0;
  std::size_t labels = 0;  // columns before the first of bytes
  double total = 0;
  for_each_line(file, [&](std::string_view line, std::int64_t number) {
    const Cells cells(line.substr(0, line.find("# ")));
    if (cells.text.empty() || trimmed(line) == "#") return;
    if (rows == 0 && names_columns(cells)) {
      labels = 1;
      return;
    }
    if (rows == 0 && labels == 0 && is_heading(cells)) return;
    const auto columns = narrow<std::int32_t>(cells.text.size() - labels);
    if (rows == 0) matrix.devices = columns;
    if (columns != matrix.devices) {
      refuse("{}:{}: has {}, but the first row has {}; a matrix is square, with 0 for no traffic",
             file.string(), number, counted(columns, "column"), matrix.devices);
    }
    if (rows == matrix.devices) {
      refuse(
          "{}:{}: is row {} of a matrix with {}; a matrix of bytes is square, with a row for each "
          "source",
          file.string(), number, rows + 1, counted(columns, "column"));
    }
    for (std::int32_t to = 0; to < columns; ++to) {
      const double bytes = cells.number(labels + to).value_or(-1);
      total += bytes;
      if (bytes < 0 || total > kMaxTotal) {
        refuse(
            "{}:{}: column {} is \"{}\"; write bytes as plain numbers, such as 1048576 or 1e9, "
            "under {:.0e} in all",
            file.string(), number, labels + to + 1, cells.text[labels + to].substr(0, 40),
            kMaxTotal);
      }
      if (bytes >= 0.5 && (devices == 0 || std::max(rows, to) < devices)) {
        matrix.flows.push_back({DeviceId{rows}, DeviceId{to}, std::llround(bytes)});
      }
    }
    ++rows;
  });
  if (rows == 0 || rows != matrix.devices) {
    refuse(
        "{}: has {} of {}; a matrix of bytes is square, with a row for each source and no "
        "numbers as labels",
        file.string(), counted(rows, "row"), counted(matrix.devices, "number"));
  }
  if (devices > rows) {
    refuse("{}: has only {} for {}", file.string(), counted(rows, "row"),
           counted(devices, "device"));
  }
  if (devices > 0) matrix.devices = devices;
  return matrix;
}

}  // namespace switchyard
