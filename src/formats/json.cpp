#include "formats/json.h"

#include <cmath>
#include <istream>

#include "core/interrupt.h"
#include "core/text.h"

namespace switchyard {
namespace {

void flatten(const nlohmann::json& value, std::span<const std::int64_t> shape,
             std::string_view where, std::vector<std::size_t>& at, std::vector<double>& out) {
  if (shape.empty() ? !value.is_number() : !value.is_array() || std::ssize(value) != shape[0]) {
    std::string place(where);
    for (const std::size_t i : at) place += fmt::format("[{}]", i);
    if (shape.empty()) refuse("{} is not a number", place);
    refuse("{} is not a list of {}, as the first of its kind is", place, shape[0]);
  }
  if (shape.empty()) return out.push_back(value.get<double>());
  for (at.push_back(0); at.back() < value.size(); ++at.back())
    flatten(value[at.back()], shape.subspan(1), where, at, out);
  at.pop_back();
}

/// Hands out a text a block at a time, so that a signal can end its parsing.
class InterruptibleText : public std::streambuf {
 public:
  static constexpr std::size_t kBlock = 1 << 20;

  explicit InterruptibleText(std::string_view text) : rest_(text) {}

 protected:
  int_type underflow() override {
    if (rest_.empty()) return traits_type::eof();
    check_interrupt();
    char* const first = const_cast<char*>(rest_.data());
    setg(first, first, first + std::min(kBlock, rest_.size()));
    rest_.remove_prefix(egptr() - first);
    return traits_type::to_int_type(*first);
  }

 private:
  std::string_view rest_;
};

/// nlohmann/json copies and prints a value by recursion, and an empty list takes it 70 bytes.
void check_json_limits(std::string_view text, std::string_view where) {
  constexpr std::int64_t kMostJsonDepth = 100;
  constexpr std::int64_t kMostJsonLists = 10'000'000;
  constexpr std::int64_t kMostJsonValues = 60'000'000;
  constexpr const char* kJsonLists = "lists, objects and strings in one piece of JSON";
  const auto count = [&](std::int64_t& so_far, std::int64_t most, const char* what) {
    if (++so_far > most)
      refuse("{}: has more than the limit of {} {}", where, with_commas(most), what);
  };
  std::int64_t depth = 0, lists = 0, values = 1;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    quoted = quoted != (c == '"');
    if (quoted && c == '"') {
      count(lists, kMostJsonLists, kJsonLists);
    } else if (quoted) {
      at += c == '\\' ? 1 : 0;
    } else if (c == ',') {
      count(values, kMostJsonValues, "values in one piece of JSON");
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '[' || c == '{') {
      count(depth, kMostJsonDepth, "levels of lists and objects");
      count(lists, kMostJsonLists, kJsonLists);
    }
  }
}

}  // namespace

nlohmann::json parse_json(std::string_view text, std::string_view where, std::string_view problem) {
  check_json_limits(text, where);
  try {
    if (text.size() <= InterruptibleText::kBlock) return nlohmann::json::parse(text);
    InterruptibleText blocks(text);
    std::istream stream(&blocks);
    return nlohmann::json::parse(stream);
  } catch (const nlohmann::json::exception& error) {
    // Its message opens with an id in brackets, and may end by quoting a whole document.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read")).substr(reason.find("] ") + 2);
    refuse("{}: {}: {}", where, problem, printable(reason.substr(0, 200)));
  }
}

bool is_whole(const nlohmann::json& value, double least, double most) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= least && number <= most && number == std::floor(number);
}

const nlohmann::json* member(const nlohmann::json& object, std::span<const char* const> names) {
  if (!object.is_object()) return nullptr;
  for (const char* name : names) {
    if (const auto found = object.find(name); found != object.end() && !found->is_null())
      return &*found;
  }
  return nullptr;
}

Numbers numbers_of(const nlohmann::json& value, std::string_view where) {
  Numbers numbers;
  for (const auto* inner = &value; inner->is_array(); inner = &inner->front()) {
    if (inner->empty()) refuse("{} has an empty list", where);
    if (numbers.shape.size() == 3) refuse("{} has more than three levels of lists", where);
    numbers.shape.push_back(std::ssize(*inner));
  }
  std::vector<std::size_t> at;
  flatten(value, numbers.shape, where, at, numbers.values);
  return numbers;
}

}  // namespace switchyard
