#include "formats/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "formats/json_output.h"

namespace switchyard {
namespace {

const utf8proc_uint8_t* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

bool is_white_space(std::int32_t code) {
  const utf8proc_category_t kind = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 || kind == UTF8PROC_CATEGORY_ZS ||
         kind == UTF8PROC_CATEGORY_ZL || kind == UTF8PROC_CATEGORY_ZP;
}

}  // namespace

Character first_character(std::string_view text) {
  Character found;
  const auto bytes = utf8proc_iterate(unsigned_bytes(text), std::ssize(text), &found.code);
  if (bytes > 0) found.bytes = bytes;
  return found;
}

std::string to_utf8(std::int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

std::int64_t length_of(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, is_continuation);
}

std::string as_valid_utf8(const std::string& bytes) { return Json::parse(dump(bytes)); }

std::string normal_form(std::string_view text, std::string_view form) {
  if (text.empty()) return {};
  const int options = UTF8PROC_STABLE |
                      (form.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (form.starts_with("NFK") ? UTF8PROC_COMPAT : 0);
  utf8proc_uint8_t* made = nullptr;
  const auto bytes = utf8proc_map(unsigned_bytes(text), std::ssize(text), &made,
                                  static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(made, std::free);
  if (bytes < 0) fail("a text could not be normalised: {}", utf8proc_errmsg(bytes));
  return {made, made + bytes};
}

std::string capitalized(std::string_view text) {
  std::string out;
  for (; !text.empty(); text.remove_prefix(first_character(text).bytes))
    out += to_utf8((out.empty() ? utf8proc_totitle : utf8proc_tolower)(first_character(text).code));
  return out;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_white_space(first_character(text).code))
    text.remove_prefix(first_character(text).bytes);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    std::size_t last = text.size() - 1;
    while (last > 0 && is_continuation(text[last])) --last;
    if (!is_white_space(first_character(text.substr(last)).code)) break;
    text = text.substr(0, last);
  }
  return text;
}

}  // namespace switchyard
