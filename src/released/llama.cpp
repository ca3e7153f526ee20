// Llama is dense. It runs as a model with one expert in each layer, which training can upcycle.

#include "families/usual_keys.h"
#include "released/family.h"

namespace switchyard {

const ReleasedFamily kLlama{.type = "llama",
                            .defaults = R"("num_experts": 1, "num_experts_per_tok": 1)",
                            .names = {.router = ""},
                            .read = [](ConfigReader& config) {
                              refuse_if_set(config, "mlp_bias");
                              for (const char* key : usual::kExperts) refuse_if_set(config, key, 1);
                              read_attention_bias(config, "attention_bias", "all");
                            }};

}  // namespace switchyard
