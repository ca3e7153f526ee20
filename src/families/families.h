#pragma once

// The model families whose config.json is known. Each is read as its modelling code in transformers
// reads it. To add one, give it a row here, and a file if its keys are not the usual ones.

#include <string_view>

#include "families/decoder.h"

namespace switchyard {

void read_deepseek_v2(ConfigReader& config);
void read_deepseek_v3(ConfigReader& config);
void read_emo(ConfigReader& config);
void read_llama4(ConfigReader& config);
void read_mixtral(ConfigReader& config);
void read_switch_transformers(ConfigReader& config);
void read_t5(ConfigReader& config);
inline void read_usual_keys(ConfigReader& config) { read_decoder(config); }

struct Family {
  std::string_view model_type;
  void (*read)(ConfigReader&);
  bool has_kin = true;  ///< an unknown type that begins with this one is read alike, with a note
};

inline constexpr Family kFamilies[] = {
    {"deepseek_v2", read_deepseek_v2},
    {"deepseek_v3", read_deepseek_v3},
    {"emo", read_emo},
    {"llama4", read_llama4},
    {"llama4_text", read_llama4},
    {"mixtral", read_mixtral},
    {"olmoe", read_usual_keys},
    {"qwen2_moe", read_usual_keys},
    {"qwen3_moe", read_usual_keys},
    {"switch_transformers", read_switch_transformers, false},
    {"t5", read_t5, false},
};

}  // namespace switchyard
