#include "formats/base64.h"

#include <cstdint>

#include "core/error.h"
#include "core/interrupt.h"

namespace switchyard {

std::string from_base64(std::string_view text, const std::string& what) {
  text = text.substr(0, text.find_last_not_of("=\r\n") + 1);
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3 + 2);
  std::uint32_t held = 0;
  int bits = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (i % (1 << 20) == 0) check_interrupt();
    const char c = text[i];
    if (c == '\n' || c == '\r') continue;
    const int digit = c >= 'A' && c <= 'Z'   ? c - 'A'
                      : c >= 'a' && c <= 'z' ? c - 'a' + 26
                      : c >= '0' && c <= '9' ? c - '0' + 52
                      : c == '+'             ? 62
                      : c == '/'             ? 63
                                             : -1;
    if (digit < 0) refuse("{} is not base64, at its character {}", what, i + 1);
    held = held << 6 | digit;
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes.push_back(static_cast<char>(held >> bits));
  }
  return bytes;
}

}  // namespace switchyard
