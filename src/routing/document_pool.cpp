#include "routing/document_pool.h"

#include <algorithm>

namespace switchyard {

std::int32_t DocumentPool::draw(RandomStream& stream, std::int32_t top_k,
                                std::int32_t experts) const {
  return size == kRandom ? top_k + static_cast<std::int32_t>(stream.below(experts - top_k + 1))
                         : size;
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
