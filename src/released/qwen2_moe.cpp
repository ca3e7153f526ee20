// Qwen1.5-MoE and Qwen2-MoE: biases on queries, keys and values, and a gate on the shared expert.

#include "released/family.h"

namespace switchyard {

const ReleasedFamily kQwen2Moe{
    .type = "qwen2_moe",
    .defaults = R"("num_experts": 60, "num_experts_per_tok": 4, "num_key_value_heads": 16,
                   "qkv_bias": true, "sliding_window": 4096)",
    .names = {.shared = "shared_expert"},
    .read = [](ConfigReader& config) {
      read_attention_bias(config, "qkv_bias", "qkv");
      config.set("model.shared_gate", true);
    }};

}  // namespace switchyard
