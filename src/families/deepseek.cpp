// DeepSeek-V2 and V3.

#include "families/families.h"

namespace switchyard {

void read_deepseek_v2(ConfigReader& config) {
  read_decoder(config);
  // It either normalises its weights or scales them.
  if (config.flag("norm_topk_prob", config.text({"topk_method"}) == "noaux_tc"))
    config.unset("routing.scale");
}

void read_deepseek_v3(ConfigReader& config) {
  read_decoder(config, {.routes_as_deepseek_v3 = true});
}

}  // namespace switchyard
