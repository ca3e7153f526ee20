#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/toml.h"

namespace switchyard {

/// An "expert_capacity" that no sequence fills.
inline constexpr std::int64_t kAmpleCapacity = 1 << 20;

inline constexpr std::int64_t kConfigLimit = 16 << 20;

/// A Hugging Face config.json, as the settings of a preset.
struct ModelConfig {
  std::vector<Node> settings;
  std::vector<std::string> notes;
  std::string family;

  // Of T5 and Switch.
  std::string unsupported;    ///< if its weights cannot be run here, why
  bool scales_output = true;  ///< by 1/√d, before the projection
  bool ties_output = true;    ///< if there is no projection among its weights
  std::int64_t start_token = 0, end_token = 1;
};

/// The file itself or, for a model's folder, the one in it.
[[nodiscard]] std::filesystem::path config_file(const std::filesystem::path& path);

/// `origin` names the file in messages.
[[nodiscard]] ModelConfig parse_model_config(std::string_view text, const std::string& origin);

}  // namespace switchyard
