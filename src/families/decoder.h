#pragma once

#include "families/config_reader.h"

namespace switchyard {

/// What a family's modelling code does where its config is silent.
struct DecoderHabits {
  std::int64_t shared_experts = 0;
  bool sigmoid = false;
  bool normalizes = false;
  /// DeepSeek-V3's "noaux_tc": sigmoid scores, normalised, in groups ranked by their two best.
  bool routes_as_deepseek_v3 = false;
};

/// Reads the keys that decoder-only MoE families have in common.
void read_decoder(ConfigReader& config, DecoderHabits habits = {});

}  // namespace switchyard
