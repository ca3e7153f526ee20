#pragma once

// The token mixers whose cost does not grow with the sequence.

#include "families/families.h"

namespace switchyard {

[[nodiscard]] LinearLayer mamba1(const ConfigReader& config);
[[nodiscard]] LinearLayer mamba2(const ConfigReader& config);
[[nodiscard]] LinearLayer gated_delta_net(const ConfigReader& config);
[[nodiscard]] LinearLayer kimi_delta_attention(const ConfigReader& config);
/// The same, with gates that pass through no bottleneck.
[[nodiscard]] LinearLayer full_rank_delta_attention(const ConfigReader& config);
[[nodiscard]] LinearLayer lightning_attention(const ConfigReader& config);
[[nodiscard]] LinearLayer short_convolution(const ConfigReader& config);

}  // namespace switchyard
