#pragma once

#include <optional>

#include "captures/fields.h"
#include "formats/json.h"

namespace switchyard {

/// Finds the fields of JSON records, one record after another.
class RecordFields {
 public:
  explicit RecordFields(GivenFields given) : given_(std::move(given)), fields_({}, given_) {}

  /// `record` must outlive the calls that follow.
  void look_at(const nlohmann::json& record);

  [[nodiscard]] const Fields& fields() const { return fields_; }
  /// Null if the record has none, or several.
  [[nodiscard]] const nlohmann::json* operator[](Field field) const {
    return fields_[field].size() == 1 ? values_[fields_[field][0]] : nullptr;
  }
  /// 0 if it names none, and -1 if what it names is no layer.
  [[nodiscard]] std::int64_t layer() const;

  /// Whether it says how many tokens its experts had.
  [[nodiscard]] bool has_counts() const;
  /// Whether it says which experts its tokens chose.
  [[nodiscard]] bool has_choices() const;

 private:
  GivenFields given_;
  Fields fields_;
  std::vector<const nlohmann::json*> values_;
};

/// Whether a file that begins with this line is one JSON value, where JSON Lines has one a line.
[[nodiscard]] bool opens_long_value(std::string_view line);

/// Calls visit(record, where, line) for each record of JSON Lines, of a JSON list, or for a lone
/// one. Text before the first is passed over.
void for_each_record(
    const std::filesystem::path& file,
    const std::function<void(const nlohmann::json&, const std::string&, std::int64_t)>& visit);

}  // namespace switchyard
