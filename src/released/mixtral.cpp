// Mixtral: Llama with experts.

#include "released/family.h"

namespace switchyard {

const ReleasedFamily kMixtral{
    .type = "mixtral",
    .defaults = R"("num_local_experts": 8, "num_experts_per_tok": 2, "num_key_value_heads": 8,
                   "rms_norm_eps": 1e-5, "rope_theta": 1e6)",
    .names = {.moe = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2"}};

}  // namespace switchyard
