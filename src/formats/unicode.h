#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace switchyard {

struct Character {
  std::int32_t code = -1;  ///< −1 if the bytes are not UTF-8
  std::size_t bytes = 1;
};

/// Of a text that is not empty.
[[nodiscard]] Character first_character(std::string_view text);
[[nodiscard]] std::string to_utf8(std::int32_t code);
/// In characters, as Python counts them.
[[nodiscard]] std::int64_t length_of(std::string_view text);
/// With U+FFFD for whatever is not UTF-8.
[[nodiscard]] std::string as_valid_utf8(const std::string& bytes);
/// `form` is NFC, NFD, NFKC or NFKD.
[[nodiscard]] std::string normal_form(std::string_view text, std::string_view form);
/// Its first character in title case, and the rest in lower case.
[[nodiscard]] std::string capitalized(std::string_view text);
/// Unicode's White_Space.
[[nodiscard]] std::string_view without_leading_space(std::string_view text);
[[nodiscard]] std::string_view without_trailing_space(std::string_view text);

}  // namespace switchyard
