// EMO, as its authors' code has it. Its shared experts are its last, and have a softmax of their
// own, which for one of them is 1. The routed ones have theirs apart.

#include "released/family.h"

namespace switchyard {

const ReleasedFamily kEmo{
    .type = "emo",
    .defaults = R"("num_experts": 7, "num_experts_per_tok": 5, "rope_theta": 500000)",
    .names = {.attention_norm = "pre_attention_layernorm",
              .feed_forward_norm = "pre_feedforward_layernorm",
              .shared = ""},
    .read = [](ConfigReader& config) {
      refuse_if_set(config, "always_active_experts");
      refuse_if_set(config, "num_shared_experts_per_layer");
      if (config.get("model.shared_experts") > 0) {
        refuse_if_set(config, "num_shared_experts", 1);
        refuse_if_set(config, "norm_topk_prob");
      }
      read_attention_bias(config, "attention_bias", "all");
    }};

}  // namespace switchyard
