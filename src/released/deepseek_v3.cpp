// DeepSeek-V3: latent attention, and sigmoid scores with a bias and a limit on groups.

#include <cmath>
#include "released/family.h"

#include "released/rope_keys.h"

namespace switchyard {

const ReleasedFamily kDeepseekV3{
    .type = "deepseek_v3",
    .defaults = R"("n_routed_experts": 256, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4,
                   "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_rope_head_dim": 64,
                   "qk_nope_head_dim": 128, "v_head_dim": 128, "rope_interleave": true,
                   "num_nextn_predict_layers": 1)",
    .names = {.router_bias = "gate.e_score_correction_bias"},
    .read = [](ConfigReader& config) {
      refuse_if_set(config, "attention_bias");
      const RopeKeys rope(config);
      const double mscale = rope.number("mscale_all_dim", 0);
      if (rope.type() == "default" || mscale == 0) return;
      const double gain = yarn_gain(rope.factor(), mscale);
      const auto width = static_cast<double>(config.get("model.head_width"));
      config.set("model.attention_scale", gain * gain / std::sqrt(width));
    }};

}  // namespace switchyard
