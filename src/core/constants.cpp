#include "core/constants.h"

#include <fmt/core.h>

#include "core/text.h"

namespace switchyard {
namespace {

/// In the first of the units that reads back to the same value, which the last always does.
template <class Parse>
std::string exactly(double value, std::initializer_list<std::pair<const char*, double>> units,
                    Parse parse) {
  std::string text;
  for (const auto& [unit, size] : units) {
    text = size == 1 ? fmt::format("{} {}", value, unit)
                     : fmt::format("{:.6g} {}", value / size, unit);
    if (size > 1 && value < size) continue;
    if (parse(text) == value) break;
  }
  return toml_value(text);
}

double read_constant(const Node& node, Constant::Kind kind) {
  switch (kind) {
    case Constant::Kind::share: return node.number(1e-9, 1);
    case Constant::Kind::factor: return node.number(0, 1e6);
    case Constant::Kind::time: return quantity(node, parse_time).count();
    case Constant::Kind::bytes: return quantity(node, parse_bytes).value;
    case Constant::Kind::rate: break;
  }
  return quantity(node, parse_bandwidth).value;
}

std::string constant_value(const Constant& constant) {
  const double value = *constant.value;
  switch (constant.kind) {
    case Constant::Kind::time: return toml_value(Seconds(value));
    case Constant::Kind::bytes: return toml_value(Bytes{value});
    case Constant::Kind::rate: return toml_value(BytesPerSecond{value});
    default: return fmt::format("{}", value);
  }
}

}  // namespace

void read_constants(const Node& table, std::span<const Constant> constants,
                    std::vector<std::string> others) {
  for (const Constant& constant : constants) others.push_back(constant.key);
  table.allow_only(others);
  for (const Constant& constant : constants) {
    if (const Node* node = table.find(constant.key))
      *constant.value = read_constant(*node, constant.kind);
  }
}

std::string to_toml(std::span<const Constant> constants) {
  std::string text;
  for (const Constant& constant : constants) {
    if (*constant.value != 0)
      text += fmt::format("{} = {}\n", constant.key, constant_value(constant));
  }
  return text;
}

std::string shown_value(const Constant& constant) {
  std::string text = constant_value(constant);
  std::erase(text, '"');
  return text;
}

double four_digits(double value) { return std::stod(fmt::format("{:.3e}", value)); }

Seconds four_digits(Seconds time) {
  return Seconds(time.count() >= 1e-2 ? four_digits(time.count())
                                      : four_digits(1e6 * time.count()) / 1e6);
}

std::string toml_value(const std::string& text) { return Node{text}.toml(); }

std::string toml_value(std::span<const std::string> texts) {
  std::vector<std::string> quoted;
  for (const std::string& text : texts) quoted.push_back(toml_value(text));
  return '[' + joined(quoted, ", ") + ']';
}

std::string toml_value(Bytes size) {
  return exactly(size.value, {{"GB", 1e9}, {"GiB", 0x1p30}, {"MiB", 0x1p20}, {"B", 1}},
                 [](const std::string& text) { return parse_bytes(text, "").value; });
}

std::string toml_value(BytesPerSecond rate) {
  return exactly(rate.value, {{"GB/s", 1e9}, {"MB/s", 1e6}, {"B/s", 1}},
                 [](const std::string& text) { return parse_bandwidth(text, "").value; });
}

std::string toml_value(FlopsPerSecond rate) {
  return exactly(rate.value, {{"TFLOP/s", 1e12}, {"FLOP/s", 1}},
                 [](const std::string& text) { return parse_compute(text, "").value; });
}

std::string toml_value(Seconds time) {
  return exactly(time.count(), {{"us", 1e-6}, {"s", 1}},
                 [](const std::string& text) { return parse_time(text, "").count(); });
}

}  // namespace switchyard
