// Zhou et al. 2022, "Mixture-of-Experts with Expert Choice Routing".

#include "core/blocks.h"
#include "routers/built_in.h"
#include "routers/ranking.h"

namespace switchyard {

RouterPart expert_choice() {
  const auto select = [](const RouterInput& in) {
    const std::int64_t each = divide_up(std::int64_t{in.top_k} * in.tokens, in.experts);
    std::vector<Choice> choices;
    std::vector<float> column(in.tokens);
    for (std::int32_t e = 0; e < in.experts; ++e) {
      for (std::int32_t t = 0; t < in.tokens; ++t)
        column[t] = in.allows(t, e) ? in.scores_of(t)[e] : -1;
      for (const std::int32_t t : highest(column, each)) {
        if (in.allows(t, e)) choices.push_back({t, e});
      }
    }
    std::ranges::stable_sort(choices, std::greater(),
                             [&](const Choice& c) { return in.scores_of(c.token)[c.expert]; });
    return choices;
  };
  return {.name = "expert-choice", .select = select};
}

}  // namespace switchyard
