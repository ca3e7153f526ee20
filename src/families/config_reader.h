#pragma once

// Only this folder's sources include this: nlohmann/json is slow to compile.

#include <optional>
#include <set>

#include "families/model_config.h"
#include "formats/json.h"

namespace switchyard {

/// As Python writes it.
[[nodiscard]] nlohmann::json parse_config_json(std::string_view text, const std::string& origin);

/// Reads the keys of one config.json, and collects the settings that a family makes of them.
class ConfigReader {
 public:
  /// Names of one thing; the first that the config has counts. "a.b" is the member b of a.
  using Keys = std::initializer_list<const char*>;

  /// A multimodal model's keys are those of the language model inside it.
  ConfigReader(const nlohmann::json& root, std::string origin, const IsSettled& is_settled);

  /// Members of a JSON object, which count where the config has none of a thing's names.
  void assume(std::string_view defaults);

  [[nodiscard]] const std::string& origin() const { return origin_; }
  [[nodiscard]] const nlohmann::json& own_keys() const { return config_; }
  /// Whether any of the functions below has looked for it, or for a member of it.
  [[nodiscard]] bool was_read(const std::string& key) const { return read_.contains(key); }
  /// Null too if the value is.
  [[nodiscard]] const nlohmann::json* find(Keys keys) const { return entry(keys).value; }
  /// The same, outside the language model.
  [[nodiscard]] const nlohmann::json* find_outer(Keys keys) const { return member(root_, keys); }
  /// Without a `fallback`, it must be there and positive. It may be listed once for each layer.
  [[nodiscard]] std::int64_t count(Keys keys, std::optional<std::int64_t> fallback = {}) const;
  /// The same, for arithmetic that could overflow.
  [[nodiscard]] double size(Keys keys, std::optional<std::int64_t> fallback = {}) const {
    return static_cast<double>(count(keys, fallback));
  }
  [[nodiscard]] std::optional<double> number(Keys keys) const;
  [[nodiscard]] bool flag(Keys keys, bool fallback) const;
  [[nodiscard]] std::string text(Keys keys) const;
  /// A list of numbers, or a text such as "3,4,5".
  [[nodiscard]] std::optional<std::vector<double>> list(Keys keys) const;

  /// What one element of a list, or one letter of a text, stands for.
  struct Meaning {
    std::string_view element;
    char letter;
  };
  /// The letters of a list with an element for each of so many layers, or of any number with 0.
  [[nodiscard]] std::optional<std::string> letters(Keys keys, std::int64_t layers,
                                                   std::initializer_list<Meaning> meanings) const;

  [[nodiscard]] bool is_settled(const char* setting) const {
    return is_settled_ && is_settled_(setting);
  }
  /// Runs `read`, which decides `setting` and its like. Its refusal is only a note if the setting
  /// is settled.
  void read_part(const char* setting, const std::function<void()>& read);

  /// In place of any earlier value.
  void set(const char* setting, decltype(Node::value) value);
  void unset(const char* setting);
  /// Of a setting that has been set to a whole number.
  [[nodiscard]] std::int64_t get(const char* setting) const;

  ModelConfig out;

 private:
  struct Entry {
    const char* key = "";
    const nlohmann::json* value = nullptr;
  };
  [[nodiscard]] Entry entry(Keys keys) const;

  const nlohmann::json& root_;
  const nlohmann::json& config_;
  nlohmann::json defaults_;
  mutable std::set<std::string> read_;
  std::string origin_;
  const IsSettled& is_settled_;
};

}  // namespace switchyard
