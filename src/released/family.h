#pragma once

// The decoder-only families whose weights run here. families/ reads their shapes; a file of this
// folder says the rest. To add one, write its file and list it below.

#include "families/config_reader.h"
#include "released/decoder_tensors.h"

namespace switchyard {

struct ReleasedFamily {
  std::string_view type;  ///< its `model_type`
  /// Members of a JSON object: transformers' values of the keys that a config leaves out.
  std::string_view defaults;
  TensorNames names = {};
  /// Sets what is particular to it, and refuses what would be computed otherwise here.
  void (*read)(ConfigReader&) = nullptr;
};

extern const ReleasedFamily kDeepseekV3, kEmo, kGlm4Moe, kGraniteMoe, kLlama, kMixtral, kOlmoe,
    kQwen2Moe, kQwen3Moe;

inline constexpr std::array kReleasedFamilies = {&kDeepseekV3, &kEmo,      &kGlm4Moe,
                                                 &kGraniteMoe, &kLlama,    &kMixtral,
                                                 &kOlmoe,      &kQwen2Moe, &kQwen3Moe};

/// Refuses a key that is true, not empty, or a number other than `neutral`.
void refuse_if_set(const ConfigReader& config, const char* key, double neutral = 0);
/// The first of these that the config has.
[[nodiscard]] double positive_number(const ConfigReader& config, ConfigReader::Keys keys,
                                     double fallback);
/// Sets `model.attention_bias` to `which` if the flag is true.
void read_attention_bias(ConfigReader& config, const char* key, const char* which);

}  // namespace switchyard
