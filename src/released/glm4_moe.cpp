// GLM-4.5: DeepSeek-V3's router, and RoPE on a part of each head.

#include "released/family.h"
#include "released/rope_keys.h"

namespace switchyard {

const ReleasedFamily kGlm4Moe{
    .type = "glm4_moe",
    .defaults = R"("n_routed_experts": 128, "num_experts_per_tok": 8, "num_key_value_heads": 8,
                   "rms_norm_eps": 1e-5, "num_nextn_predict_layers": 1)",
    .names = {.router_bias = "gate.e_score_correction_bias"},
    .read = [](ConfigReader& config) {
      read_attention_bias(config, "attention_bias", "qkv");
      if (config.flag({"use_qk_norm"}, false)) config.set("model.qk_norm", "head");
      config.set("model.rope_share", RopeKeys(config).number("partial_rotary_factor", 0.5));
    }};

}  // namespace switchyard
