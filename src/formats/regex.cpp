#include "formats/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>

#include "core/error.h"
#include "core/interrupt.h"

namespace switchyard {
namespace {

PCRE2_SPTR code_units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

/// Oniguruma has intersections of classes, reads \h as a hexadecimal digit and {1,3}+ as a
/// repeated repeat, and has no \K.
std::string_view dialect_in(std::string_view pattern) {
  for (std::size_t at = 0; at + 1 < pattern.size(); ++at) {
    const std::string_view two = pattern.substr(at, 2);
    const bool repeats = two == "}+" && at > 0 && std::isdigit(pattern[at - 1] & 0xFF) != 0;
    if (two == "&&" || two == "\\h" || two == "\\H" || two == "\\K" || repeats) return two;
    if (two.front() == '\\') ++at;
  }
  return {};
}

}  // namespace

Regex::Regex(std::string_view pattern, bool literal, std::string where)
    : where_(std::move(where)), literal_(literal) {
  if (const std::string_view odd = dialect_in(pattern); !literal && !odd.empty())
    refuse("{}: its pattern has \"{}\", which would be read otherwise here", where_, odd);
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::uint32_t options =
      literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  code_.reset(pcre2_compile(code_units(pattern), pattern.size(), PCRE2_UTF | options, &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) refuse("{}: its pattern, at byte {}: {}", where_, offset, pcre2_message(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::vector<Regex::Part> Regex::parts_of(std::string_view text) const {
  // PCRE2 takes U+180E for a space, which Unicode no longer does. U+200B is of its kind and length.
  constexpr std::string_view kVowelSeparator = "\u180E";
  std::string changed;
  for (std::size_t at = 0; !literal_ && (at = text.find(kVowelSeparator, at)) != text.npos; ++at) {
    if (changed.empty()) changed = text;
    changed.replace(at, kVowelSeparator.size(), "\u200B");
  }
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::vector<Part> parts;
  std::size_t done = 0;
  for (std::uint32_t options = 0;; options = PCRE2_NOTEMPTY_ATSTART) {
    check_interrupt();
    const int status =
        pcre2_match(code_.get(), code_units(changed.empty() ? text : changed), text.size(), done,
                    PCRE2_NO_UTF_CHECK | options, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) refuse("{}: its pattern fails on this text: {}", where_, pcre2_message(status));
    const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(match.get());
    if (bounds[0] > done) parts.push_back({text.substr(done, bounds[0] - done), false});
    parts.push_back({text.substr(bounds[0], bounds[1] - bounds[0]), true});
    done = bounds[1];
  }
  if (done < text.size()) parts.push_back({text.substr(done), false});
  return parts;
}

std::string Regex::replace(std::string_view text, std::string_view by) const {
  std::string out;
  for (const Part& part : parts_of(text)) out += part.matches ? by : part.text;
  return out;
}

}  // namespace switchyard
