// Roller et al. 2021, "Hash Layers For Large Sparse Models": a fixed random table by token id.

#include <algorithm>

#include "core/random.h"
#include "routers/built_in.h"

namespace switchyard {

RouterPart hash_routing() {
  const auto select = [](const RouterInput& in) {
    // Without a corpus, every token is a word of its own.
    RandomStream new_words(in.seed, Purpose::token_ids, {in.step, 0, in.micro_batch}, in.device);
    const float weight = 1 / static_cast<float>(in.top_k);
    std::vector<Choice> choices;
    for (std::int32_t t = 0; t < in.tokens; ++t) {
      // The table takes no seed, so that a trained model keeps it in any later experiment.
      RandomStream row(0, Purpose::hash_table, {0, in.layer},
                       in.ids.empty() ? new_words.next() >> 1 : std::int64_t{in.ids[t]});
      const std::size_t first = choices.size();
      const auto allowed =
          std::ranges::count_if(in.logits_of(t), [](float z) { return z > -1e29F; });
      while (std::ssize(choices) <
             std::int64_t(first) + std::min<std::int64_t>(in.top_k, allowed)) {
        const auto e = static_cast<std::int32_t>(row.below(in.experts));
        const auto taken = std::span(choices).subspan(first);
        if (in.allows(t, e) && std::ranges::count(taken, e, &Choice::expert) == 0)
          choices.push_back({t, e, weight});
      }
    }
    return choices;
  };
  return {.name = "hash", .select = select};
}

}  // namespace switchyard
