#pragma once

// The parts that come with switchyard, a file each. docs/reference/routers.md defines them.

#include "switchyard/router.h"

namespace switchyard {

[[nodiscard]] RouterPart expert_choice();
[[nodiscard]] RouterPart top_p(double threshold);
[[nodiscard]] RouterPart hash_routing();
[[nodiscard]] RouterPart sinkhorn();
[[nodiscard]] RouterPart locality(double penalty);
[[nodiscard]] RouterPart sampled_exploration();
[[nodiscard]] RouterPart quantile_balancing();
[[nodiscard]] RouterPart entropy_loss(double weight);

}  // namespace switchyard
