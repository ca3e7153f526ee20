#pragma once

// The named constants of a model, as its file has them and as a fit moves them.

#include <span>
#include <string>

#include "core/toml.h"
#include "core/units.h"

namespace switchyard {

struct Constant {
  /// A share is above 0 and at most 1. The others may be 0, which turns their term off.
  enum class Kind : std::uint8_t { share, factor, time, bytes, rate };

  std::string key;
  Kind kind;
  double* value;  ///< in base units
};

/// Sets those that `table` has. It may also have the keys `others`, and no more.
void read_constants(const Node& table, std::span<const Constant> constants,
                    std::vector<std::string> others = {});
/// A line for each that is not 0.
[[nodiscard]] std::string to_toml(std::span<const Constant> constants);
/// For people.
[[nodiscard]] std::string shown_value(const Constant& constant);

[[nodiscard]] double four_digits(double value);
/// Such that it reads well in microseconds.
[[nodiscard]] Seconds four_digits(Seconds time);

// TOML values that read back to the same number.
[[nodiscard]] std::string toml_value(const std::string& text);
[[nodiscard]] std::string toml_value(std::span<const std::string> texts);
[[nodiscard]] std::string toml_value(Bytes size);
[[nodiscard]] std::string toml_value(BytesPerSecond rate);
[[nodiscard]] std::string toml_value(FlopsPerSecond rate);
[[nodiscard]] std::string toml_value(Seconds time);

/// Reads a number with a unit. A bare number goes to the parser too, which then says that the unit
/// is missing.
template <class Parse>
auto quantity(const Node& node, Parse parse) {
  return parse(node.bare(), node.subject());
}

}  // namespace switchyard
