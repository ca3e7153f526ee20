#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ids.h"
#include "core/random.h"

namespace switchyard {

/// EMO: in training, a document chooses only among the experts that it favours as a whole.
struct DocumentPool {
  static constexpr std::int32_t kRandom = -1;

  std::int32_t size = 0;  ///< 0: no pool

  /// The next document's. A random size is uniform from k to E.
  [[nodiscard]] std::int32_t draw(RandomStream& stream, std::int32_t top_k,
                                  std::int32_t experts) const;
};

/// The `count` experts with the highest scores, ties going to the lowest; in ascending order.
[[nodiscard]] std::vector<ExpertId> best_experts(std::span<const double> scores,
                                                 std::int32_t count);

}  // namespace switchyard
