#pragma once

#include "captures/fields.h"
#include "captures/log_spool.h"
#include "formats/text_table.h"

namespace switchyard {

/// A route log with a column for each choice, a list in one cell, or a row for each choice.
class LogTable {
 public:
  LogTable(const Cells& header, const GivenFields& given)
      : separator_(header.separator), size_(header.text.size()), fields_(header.text, given) {}

  [[nodiscard]] const Fields& fields() const { return fields_; }
  /// Whether the header is a log's, even if it is not plain which column has the experts.
  [[nodiscard]] bool is_log() const;

  void add(std::string_view line, const std::string& where, std::int64_t number, LogSpool& spool);
  /// After the last line.
  void finish() const;

 private:
  void add_row(const Cells& cells, const std::string& where, std::int64_t number,
               LogSpool& spool) const;

  char separator_;
  std::size_t size_;
  Fields fields_;
  std::string open_, open_at_;  ///< a row whose quoted cell has a line end, as a token may
};

}  // namespace switchyard
