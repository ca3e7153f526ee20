// The dynamic loss of Huang et al. 2024, which keeps top-p from taking ever more experts.

#include "routers/built_in.h"
#include "routers/ranking.h"

namespace switchyard {

RouterPart entropy_loss(double weight) {
  const auto loss = [weight](const RouterInput& in, std::span<float> gradient) {
    const double each = weight / in.tokens;
    const auto surprise = [](double p) { return p > 1e-300 ? -logarithm(p) : 0; };
    double sum = 0;
    for (std::int64_t t = 0; t < in.tokens; ++t) {
      const std::vector<double> p = softmax_of(in.logits_of(t));
      double entropy = 0;
      for (const double share : p) entropy += share * surprise(share);
      for (std::int32_t e = 0; e < in.experts; ++e)
        gradient[t * in.experts + e] = static_cast<float>(each * p[e] * (surprise(p[e]) - entropy));
      sum += entropy;
    }
    return each * sum;
  };
  return {.name = "entropy", .loss = loss};
}

}  // namespace switchyard
