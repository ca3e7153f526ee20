#pragma once

// Only this folder's sources include this: nlohmann/json is slow to compile.

#include <optional>

#include "families/model_config.h"
#include "formats/json.h"

namespace switchyard {

/// Reads the keys of one config.json, and collects the settings that a family makes of them.
class ConfigReader {
 public:
  /// Names of one thing; the first that the config has counts.
  using Keys = std::initializer_list<const char*>;

  /// A multimodal model's keys are those of its "text_config".
  ConfigReader(const nlohmann::json& root, std::string origin);

  [[nodiscard]] const std::string& origin() const { return origin_; }
  [[nodiscard]] const nlohmann::json* find(Keys keys) const { return member(config_, keys); }
  /// The same, beside "text_config".
  [[nodiscard]] const nlohmann::json* find_outer(Keys keys) const { return member(root_, keys); }
  /// Without a `fallback`, it must be there and positive.
  [[nodiscard]] std::int64_t count(Keys keys, std::optional<std::int64_t> fallback = {}) const;
  [[nodiscard]] bool flag(const char* key, bool fallback) const;
  [[nodiscard]] std::string text(Keys keys) const;
  [[nodiscard]] std::optional<std::vector<double>> list(const char* key) const;

  /// In place of any earlier value.
  void set(const char* setting, decltype(Node::value) value);
  void unset(const char* setting);
  /// Of a setting that has been set to a whole number.
  [[nodiscard]] std::int64_t get(const char* setting) const;

  ModelConfig out;

 private:
  const nlohmann::json& root_;
  const nlohmann::json& config_;
  std::string origin_;
};

}  // namespace switchyard
