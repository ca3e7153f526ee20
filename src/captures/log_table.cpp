#include "captures/log_table.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

/// A cell holds a number, or a list as Python prints it: "[6, 7]" or "tensor([6, 7])".
std::vector<double> numbers_in(const Cells& cells, const std::vector<std::size_t>& columns,
                               bool decimals, const std::string& where) {
  std::vector<double> values;
  for (const std::size_t column : columns) {
    if (const auto one = cells.number(column); one && (decimals || *one == std::floor(*one))) {
      values.push_back(*one);
      continue;
    }
    std::string_view text = column < cells.text.size() ? cells.text[column] : "";
    if (text.starts_with("tensor([") || text.starts_with("array(["))
      text = text.substr(0, text.rfind(']')).substr(text.find('['));
    std::string list(text);
    std::ranges::replace_if(
        list, [](char c) { return std::string_view("[](),;|").find(c) != std::string_view::npos; },
        ' ');
    const Cells items(list, ' ');
    for (std::size_t i = 0; i < std::max<std::size_t>(1, items.text.size()); ++i) {
      const auto value = items.number(i);
      if (!value) refuse("{}: column {} is not a number, nor a list of them", where, column + 1);
      values.push_back(*value);
    }
  }
  return values;
}

}  // namespace

bool LogTable::is_log() const {
  using enum Field;
  const Fields& f = fields_;
  if (f.has(count)) return false;
  // Words with spaces between them may be a title.
  if (!f.has(experts)) return f.has(token) && separator_ != ' ' && size_ > 1;
  // A table of counts may also have columns named expert_0, expert_1, …, but none for tokens.
  return f.has(token) || f.has(document) || f.has(weights) ||
         (f[experts].size() == 1 && size_ == 1 + f[layer].size() + f[choice].size());
}

void LogTable::add(std::string_view line, const std::string& where, std::int64_t number,
                   LogSpool& spool) {
  if (!open_.empty()) {
    if (open_.size() > 1 << 16) finish();
    line = open_.append("\n").append(line);
  } else if (trimmed(line).starts_with('#') &&
             (!fields_.has(Field::token) || fields_[Field::token][0] > 0 ||
              Cells(line, separator_).text.size() != size_)) {
    return;  // a comment, and not a token such as #include
  }
  if (std::ranges::count(line, '"') % 2 == 1) {
    if (open_.empty()) open_ = line, open_at_ = where;
    return;
  }
  const Cells cells(line, separator_);
  // Between two stray quotes, whole rows would pass for one cell.
  for (const std::string_view cell : cells.text) {
    if (cell.find('\n') != std::string_view::npos &&
        std::cmp_greater_equal(std::ranges::count(cell, separator_) + 1, size_))
      finish();
  }
  if (!cells.text.empty()) add_row(cells, where, number, spool);
  open_.clear();
}

void LogTable::finish() const {
  if (!open_.empty())
    refuse(R"({}: has a quote that is not closed; in CSV, a quote as a token is """")", open_at_);
}

void LogTable::add_row(const Cells& cells, const std::string& where, std::int64_t number,
                       LogSpool& spool) const {
  using enum Field;
  if (cells.text.size() > size_)
    refuse("{}: has more cells than the header; put a list in quotes", where);
  const auto text = [&](Field field) {
    const bool there = fields_.has(field) && fields_[field][0] < cells.text.size();
    return std::string(there ? cells.text[fields_[field][0]] : "");
  };
  LogRow row{fields_.has(layer) ? layer_in(text(layer)) : 0, text(document), text(token),
             numbers_in(cells, fields_[experts], false, where),
             numbers_in(cells, fields_[weights], true, where)};
  if (row.experts.size() > 1 || !(fields_.has(token) || fields_.has(choice)))
    return spool.add(row, number);
  spool.add_choice(std::move(row),
                   fields_.has(choice) ? cells.number(fields_[choice][0]).value_or(NAN) : NAN,
                   number);
}

}  // namespace switchyard
