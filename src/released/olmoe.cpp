// OLMoE: one norm over all of a token's queries, and one over its keys.

#include "released/family.h"

namespace switchyard {

const ReleasedFamily kOlmoe{
    .type = "olmoe",
    .defaults = R"("num_experts": 64, "num_experts_per_tok": 8, "rms_norm_eps": 1e-5)",
    .read = [](ConfigReader& config) {
      refuse_if_set(config, "clip_qkv");
      read_attention_bias(config, "attention_bias", "all");
      config.set("model.qk_norm", "all");
    }};

}  // namespace switchyard
