#pragma once

#include <cstdint>

namespace switchyard {

/// Group-limited routing: the experts are equal blocks, and a token's lie in at most `kept` of
/// them.
struct GroupLimit {
  std::int32_t groups = 1, kept = 1;

  [[nodiscard]] bool binds(std::int32_t top_k) const { return kept < groups && kept < top_k; }
};

}  // namespace switchyard
