#include "routing/document_pool.h"

#include <algorithm>

#include "kernels/backend.h"

namespace switchyard {

void DocumentPool::add_masks(RandomStream stream, std::int32_t top_k, const Documents& documents,
                             std::int64_t end, std::span<const double> scores,
                             std::vector<float>& masks) const {
  const auto experts = static_cast<std::int32_t>(std::ssize(scores) / documents.count());
  for (std::int64_t d = std::ssize(masks) / experts; documents.bounds[d] < end; ++d) {
    std::int32_t own = documents.domain[d] == Documents::kPadding ? experts : size;
    if (own == kRandom) own = top_k + static_cast<std::int32_t>(stream.below(experts - top_k + 1));
    masks.resize(masks.size() + experts, kernels::kMasked);
    for (const ExpertId expert : best_experts(scores.subspan(d * experts, experts), own))
      masks[d * experts + index(expert)] = 0;
  }
}

std::vector<ExpertId> best_experts(std::span<const double> scores, std::int32_t count) {
  std::vector<ExpertId> experts(scores.size());
  for (std::size_t e = 0; e < scores.size(); ++e) experts[e] = ExpertId(e);
  std::ranges::stable_sort(experts, std::greater(), [&](ExpertId e) { return scores[index(e)]; });
  experts.resize(count);
  std::ranges::sort(experts);
  return experts;
}

}  // namespace switchyard
