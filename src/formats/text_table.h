#pragma once

// Tables in text, as programs write them and as people save them.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/text_file.h"

namespace switchyard {

/// A line's cells, without quotes or the space round them, and without empty ones at the end.
struct Cells {
  /// The separator is the first of tab, semicolon, bar and comma that the line has, or else spaces.
  explicit Cells(std::string_view line);
  Cells(std::string_view line, char between);

  /// Cell i as a finite number. Beside a semicolon, a comma is the decimal mark.
  [[nodiscard]] std::optional<double> number(std::size_t i) const;

  char separator;
  std::vector<std::string_view> text;
};

/// The number that a name such as expert_3 or ids[3] ends in, or -1.
[[nodiscard]] std::int64_t last_number(std::string_view name);
/// The columns that are `wanted`; if their names all end in a number, in the order of those.
[[nodiscard]] std::vector<std::size_t> by_their_numbers(
    std::span<const std::string_view> names, const std::function<bool(std::size_t)>& wanted);

}  // namespace switchyard
