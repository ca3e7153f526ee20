#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace switchyard {

inline constexpr std::int64_t kScreenLines = 40, kScreenColumns = 100;

using Row = std::vector<std::string>;

/// Rows in aligned columns, indented by two. `align` has an 'l' or an 'r' for each column, and its
/// last letter serves for the rest.
[[nodiscard]] std::string columns(const std::vector<Row>& rows, const std::string& align);

/// `start`, and then `text` broken at spaces into lines that fit the screen and align with its
/// first. A word that is longer, such as a path, stays whole.
[[nodiscard]] std::string wrapped(const std::string& start, const std::string& text);

/// Of the longest line, in characters.
[[nodiscard]] std::int64_t width_of(std::string_view text);

/// Makes the first row several, by breaking each heading at its newlines and after its dots.
[[nodiscard]] std::vector<Row> with_stacked_headings(std::vector<Row> rows);

/// A table cut into blocks that fit the screen. Each repeats the first so many columns.
[[nodiscard]] std::string in_blocks(const std::vector<Row>& rows, std::size_t labels);

/// Rows of a label and a text, as `columns` has them, but with the texts wrapped.
[[nodiscard]] std::string labelled_lines(const std::vector<Row>& rows);

}  // namespace switchyard
