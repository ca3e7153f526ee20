#include "timings/columns.h"

#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "topology/topology.h"

namespace switchyard {

Columns::Columns(const Cells& header) : separator_(header.separator), size_(header.text.size()) {
  for (std::size_t i = 0; i < header.text.size(); ++i) {
    const std::string_view name = header.text[i];
    at_.emplace(folded(name.substr(name.starts_with('#') ? 1 : 0)), i);
  }
}

bool Columns::has(std::string_view name) const { return at_.contains(folded(name)); }
bool Columns::has_twice(std::string_view name) const { return at_.count(folded(name)) > 1; }

std::string Columns::text(const Cells& row, std::string_view name) const {
  const auto [first, end] = at_.equal_range(folded(name));
  const bool there = first != end && first->second < row.text.size();
  return std::string(there ? row.text[first->second] : "");
}

double Columns::number(const Cells& row, std::string_view name, const std::string& where,
                       double least, double most, bool whole) const {
  const double value = row.number(at_.lower_bound(folded(name))->second).value_or(-1);
  if (value < least || value > most || (whole && value != std::floor(value))) {
    refuse("{}: {} is \"{}\"; it must be a plain {}number from {} to {}", where, name,
           abridged(text(row, name), 60), whole ? "whole " : "", least, most);
  }
  return value;
}

std::int32_t Columns::count(const Cells& row, std::string_view name,
                            const std::string& where) const {
  if (text(row, name).empty()) return 0;
  return static_cast<std::int32_t>(number(row, name, where, 1, kMaxDevices, true));
}

}  // namespace switchyard
