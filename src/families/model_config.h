#pragma once

#include <filesystem>
#include <functional>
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
  /// For each of a decoder's layers, as the config and serving engines count them.
  std::vector<bool> has_experts;

  // Of T5 and Switch.
  std::string unsupported;    ///< if its weights cannot be run here, why
  bool scales_output = true;  ///< by 1/√d, before the projection
  bool ties_output = true;    ///< if there is no projection among its weights
  std::int64_t start_token = 0, end_token = 1;
};

/// The file itself or, for a model's folder, the one in it.
[[nodiscard]] std::filesystem::path config_file(const std::filesystem::path& path);

/// Whether a setting needs nothing of the config: the user gave it, or it is not used.
using IsSettled = std::function<bool(const std::string& setting)>;

/// `origin` names the file in messages. What is not understood is refused, unless the setting that
/// it bears on is settled.
[[nodiscard]] ModelConfig parse_model_config(std::string_view text, const std::string& origin,
                                             const IsSettled& is_settled = {});

}  // namespace switchyard
