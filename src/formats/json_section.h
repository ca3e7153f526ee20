#pragma once

#include "formats/json.h"

namespace switchyard {

/// A JSON value that knows where it is, so that a member of the wrong type is refused by name.
class JsonSection {
 public:
  JsonSection(const nlohmann::json& value, std::string where)
      : value_(&value), where_(std::move(where)) {}

  [[nodiscard]] const nlohmann::json& value() const { return *value_; }
  [[nodiscard]] const std::string& where() const { return where_; }
  [[nodiscard]] bool is_null() const { return value_->is_null(); }

  /// Null if it has no such member.
  [[nodiscard]] JsonSection operator[](const std::string& key) const {
    static const nlohmann::json kNull;
    return {value_->contains(key) ? value_->at(key) : kNull,
            fmt::format("{}: \"{}\"", where_, key)};
  }
  [[nodiscard]] std::vector<JsonSection> items() const {
    expect(value_->is_array(), "a list");
    std::vector<JsonSection> all;
    for (const nlohmann::json& item : *value_)
      all.emplace_back(item, fmt::format("{}[{}]", where_, all.size()));
    return all;
  }
  [[nodiscard]] const std::string& text() const {
    expect(value_->is_string(), "text");
    return value_->get_ref<const std::string&>();
  }
  [[nodiscard]] bool flag(bool fallback) const {
    expect(value_->is_boolean() || is_null(), "true or false");
    return is_null() ? fallback : value_->get<bool>();
  }
  [[nodiscard]] std::int32_t whole(std::int32_t least, std::int32_t most) const {
    expect(is_whole(*value_, least, most),
           fmt::format("a whole number from {} to {}", least, most));
    return value_->get<std::int32_t>();
  }

  void expect(bool holds, std::string_view what) const {
    if (!holds) refuse("{} must be {}", where_, what);
  }
  /// For a text that is none of those that are known.
  [[noreturn]] void refuse_text(std::string_view known) const {
    refuse("{} is \"{}\", but only {} can be read", where_, printable(text().substr(0, 60)), known);
  }

 private:
  const nlohmann::json* value_;
  std::string where_;
};

}  // namespace switchyard
