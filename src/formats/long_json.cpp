#include "formats/long_json.h"

#include <cstdint>
#include <iterator>

#include "core/interrupt.h"

namespace switchyard {
namespace {

constexpr std::size_t kBytesBetweenChecks = 1 << 20;
constexpr std::int64_t kMostJsonValues = 1 << 25;

/// In memory, a list, an object or a string takes as much as several numbers.
void check_json_size(std::string_view text, std::string_view where) {
  std::int64_t values = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size();) {
    check_interrupt();
    for (const std::size_t end = std::min(text.size(), at + kBytesBetweenChecks); at < end; ++at) {
      const char c = text[at];
      if (c == '"') in_string = !in_string, values += 2;
      if (in_string && c == '\\') ++at;
      if (!in_string) values += c == ',' ? 1 : c == '[' || c == '{' ? 4 : 0;
    }
    if (values > kMostJsonValues) {
      refuse("{}: has more than the limit of {} values in one JSON value; split it, or use .npy",
             where, with_commas(kMostJsonValues));
    }
  }
}

struct InterruptibleBytes {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char* at;

  reference operator*() const { return *at; }
  InterruptibleBytes& operator++() {
    if (reinterpret_cast<std::uintptr_t>(++at) % kBytesBetweenChecks == 0) check_interrupt();
    return *this;
  }
  bool operator==(const InterruptibleBytes&) const = default;
};

}  // namespace

nlohmann::json parse_long_json(std::string_view text, std::string_view where,
                               std::string_view problem) {
  if (text.size() > kBytesBetweenChecks) {
    check_json_size(text, where);
    try {
      return nlohmann::json::parse(InterruptibleBytes{text.begin()},
                                   InterruptibleBytes{text.end()});
    } catch (const nlohmann::json::exception&) {
      refuse("{}: {}; is it cut off?", where, problem);
    }
  }
  return parse_json(text, where, problem);
}

}  // namespace switchyard
