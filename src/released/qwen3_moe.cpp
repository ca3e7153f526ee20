// Qwen3-MoE: a norm on each head of the queries and of the keys.

#include "released/family.h"

namespace switchyard {

const ReleasedFamily kQwen3Moe{
    .type = "qwen3_moe",
    .defaults = R"("num_experts": 128, "num_experts_per_tok": 8, "num_key_value_heads": 4,
                   "sliding_window": 4096)",
    .read = [](ConfigReader& config) {
      read_attention_bias(config, "attention_bias", "all");
      config.set("model.qk_norm", "head");
    }};

}  // namespace switchyard
