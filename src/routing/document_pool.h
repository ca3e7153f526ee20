#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ids.h"
#include "core/random.h"
#include "routing/documents.h"

namespace switchyard {

/// EMO: a document chooses only among the experts that it favours as a whole.
struct DocumentPool {
  static constexpr std::int32_t kRandom = -1;  ///< a size that is uniform from k to all

  std::int32_t size = 0;  ///< 0: no pool

  /// Goes on with `masks`, [document, expert], to the document that ends at row `end`. `scores` are
  /// the documents' sums, in the same shape.
  void add_masks(RandomStream stream, std::int32_t top_k, const Documents& documents,
                 std::int64_t end, std::span<const double> scores, std::vector<float>& masks) const;
};

/// The `count` experts with the highest scores, ties going to the lowest; in ascending order.
[[nodiscard]] std::vector<ExpertId> best_experts(std::span<const double> scores,
                                                 std::int32_t count);

}  // namespace switchyard
