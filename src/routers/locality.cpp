#include "routers/built_in.h"

namespace switchyard {

RouterPart locality(double penalty) {
  const auto adjust = [penalty](const RouterInput& in, std::span<float> logits) {
    for (std::int64_t t = 0; t < in.tokens; ++t) {
      for (std::int32_t e = 0; e < in.experts; ++e) {
        if (in.expert_nodes[e] != in.node)
          logits[t * in.experts + e] -= static_cast<float>(penalty);
      }
    }
  };
  return {.name = "locality", .adjust = adjust};
}

}  // namespace switchyard
