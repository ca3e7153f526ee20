// Huang et al. 2024, "Harder Tasks Need More Experts".

#include "routers/built_in.h"
#include "routers/ranking.h"

namespace switchyard {

RouterPart top_p(double threshold) {
  const auto select = [threshold](const RouterInput& in) {
    std::vector<Choice> choices;
    for (std::int32_t t = 0; t < in.tokens; ++t) {
      const std::span<const float> scores = in.scores_of(t);
      double lacking = threshold * std::accumulate(scores.begin(), scores.end(), 0.0);
      for (const std::int32_t e : highest(in.logits_of(t), in.experts)) {
        if (lacking <= 0 || !in.allows(t, e)) break;
        choices.push_back({t, e});
        lacking -= scores[e];
      }
    }
    return choices;
  };
  return {.name = "top-p", .select = select};
}

}  // namespace switchyard
