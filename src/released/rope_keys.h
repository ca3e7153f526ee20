#pragma once

#include "families/config_reader.h"

namespace switchyard {

/// A config's RoPE. transformers 5 has it in "rope_parameters"; earlier files have "rope_scaling",
/// and the base beside that.
class RopeKeys {
 public:
  explicit RopeKeys(const ConfigReader& config);

  [[nodiscard]] std::string type() const;
  /// From that object, or else from the config itself. It is positive, or else the fallback.
  [[nodiscard]] double number(const char* key, double fallback) const;
  [[nodiscard]] double factor() const;

  /// Into the settings of `config`.
  void read(ConfigReader& config) const;

 private:
  [[nodiscard]] std::string inner(const char* key) const { return object_ + '.' + key; }
  [[nodiscard]] double original_length() const;
  void read_yarn(ConfigReader& config) const;

  const ConfigReader& config_;
  std::string object_;
};

/// What YaRN multiplies queries and keys by, to keep attention as sharp in a longer context.
[[nodiscard]] double yarn_gain(double factor, double mscale);

}  // namespace switchyard
