// Granite MoE: stacked experts, and four multipliers.

#include "released/family.h"

namespace switchyard {

const ReleasedFamily kGraniteMoe{
    .type = "granitemoe",
    .defaults = R"("num_local_experts": 8, "num_experts_per_tok": 2)",
    .names = {.moe = "block_sparse_moe",
              .router = "router.layer",
              .stacked_in = "input_linear.weight",
              .stacked_out = "output_linear.weight"},
    .read = [](ConfigReader& config) {
      read_attention_bias(config, "attention_bias", "all");
      config.set("model.attention_scale", positive_number(config, {"attention_multiplier"}, 1));
      config.set("model.embedding_scale", positive_number(config, {"embedding_multiplier"}, 1));
      config.set("model.residual_scale", positive_number(config, {"residual_multiplier"}, 1));
      config.set("model.logit_scale", 1 / positive_number(config, {"logits_scaling"}, 1));
    }};

}  // namespace switchyard
