#pragma once

// What a table's columns, or a JSON record's keys, hold. docs/reference/importing.md has the names.

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace switchyard {

enum class Field : std::uint8_t { experts, weights, layer, document, token, choice, count, step };
inline const std::vector<std::string> kFieldNames = {"experts", "weights", "layer", "document",
                                                     "token",   "choice",  "count", "step"};

/// The names that the user gives. An empty one means that the file has no such field.
using GivenFields = std::map<Field, std::string>;

/// Names match in any case, with any mark between their words, and may end in a number.
class Fields {
 public:
  Fields(std::span<const std::string_view> names, const GivenFields& given);

  /// Its columns, in the order of their numbers.
  [[nodiscard]] const std::vector<std::size_t>& operator[](Field field) const {
    return columns_.at(static_cast<std::size_t>(field));
  }
  [[nodiscard]] bool has(Field field) const { return !(*this)[field].empty(); }
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  /// The names that are of no use to a route log.
  [[nodiscard]] std::vector<std::string> unread() const;
  /// Refuses a given name that is not there, and names that leave the layer in doubt.
  void check(const std::string& where) const;
  /// Lists the names, and says how to choose one.
  [[noreturn]] void refuse_without(Field field, const std::string& where) const;

 private:
  std::vector<std::string> names_;
  std::array<std::vector<std::size_t>, 8> columns_;
  GivenFields given_;
};

/// The number of "3", "layer 3" or "model.layers.3.mlp"; -1 if there is none, or several.
[[nodiscard]] std::int64_t layer_in(std::string_view label);

}  // namespace switchyard
