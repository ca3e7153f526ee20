#pragma once

#include <map>
#include <string>

#include "formats/text_table.h"

namespace switchyard {

/// The cells of a table's rows, by the names in its header.
class Columns {
 public:
  explicit Columns(const Cells& header);

  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] bool has_twice(std::string_view name) const;
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] char separator() const { return separator_; }

  /// Empty if there is no such column.
  [[nodiscard]] std::string text(const Cells& row, std::string_view name) const;
  [[nodiscard]] double number(const Cells& row, std::string_view name, const std::string& where,
                              double least, double most, bool whole) const;
  /// 0 if the table has no such column, or the row leaves it empty.
  [[nodiscard]] std::int32_t count(const Cells& row, std::string_view name,
                                   const std::string& where) const;

 private:
  char separator_;
  std::size_t size_;
  std::multimap<std::string, std::size_t> at_;
};

}  // namespace switchyard
