// Switch's "sample softmax" (Fedus et al. 2021, appendix C). The top k of logits with Gumbel noise
// are a draw from their softmax, without replacement.

#include "core/functions.h"
#include "core/random.h"
#include "routers/built_in.h"

namespace switchyard {

RouterPart sampled_exploration() {
  const auto adjust = [](const RouterInput& in, std::span<float> logits) {
    if (!in.training) return;
    RandomStream stream(in.seed, Purpose::exploration, {in.step, in.layer, in.micro_batch},
                        in.device);
    for (float& logit : logits)
      logit -= static_cast<float>(logarithm(-logarithm(stream.uniform() + 0x1p-33)));
  };
  return {.name = "sample", .adjust = adjust};
}

}  // namespace switchyard
