#include "routing/count_sampler.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

namespace switchyard {
namespace {

TEST(CountSampler, AnExpertIsChosenAtMostOnceAToken) {
  // 90 of 100 would be 1.8 of the 2 choices. It gets 1, and the others share the other as 6 : 3
  // : 1.
  EXPECT_THAT(inclusion_chances(std::vector{6.0, 90.0, 3.0, 0.0, 1.0}, 2),
              ::testing::Pointwise(::testing::DoubleNear(1e-12), {0.6, 1.0, 0.3, 0.0, 0.1}));
}

TEST(CountSampler, KeepsTheShareOfAnExpertThatNearlyEveryTokenChooses) {
  const std::vector<double> counts = {98, 60, 0, 50, 40, 30, 20, 2};  // of 100 tokens, top 3
  constexpr int kTokens = 40'000;
  Assignments out;
  out.reset(kTokens, 3);
  count_sampler(1, counts, 8, 3)->route({}, {}, out);
  std::set<std::set<ExpertId>> triples;
  for (int t = 0; t < kTokens; ++t) {
    const std::set<ExpertId> own(&out.expert[3 * t], &out.expert[3 * t] + 3);
    ASSERT_EQ(own.size(), 3U);
    triples.insert(own);
  }
  // A fixed order on the line would allow only 8 sets.
  EXPECT_GT(triples.size(), 20U);
  for (int e = 0; e < 8; ++e) {
    const double p = counts[e] / 100;
    EXPECT_NEAR(static_cast<double>(std::ranges::count(out.expert, ExpertId{e})), p * kTokens,
                4 * std::sqrt(kTokens * p * (1 - p)));
  }
}

TEST(CountSampler, KeepsTheCountsUnderAGroupLimit) {
  // Of 100 tokens, top 4 in 2 of 4 groups. The first group has over half, so every token draws it.
  const std::vector<double> counts = {90, 70, 50, 10, 30, 20, 20, 0, 25, 20, 10, 5, 20, 10, 10, 10};
  constexpr int kTokens = 40'000;
  Assignments out;
  out.reset(kTokens, 4);
  count_sampler(1, counts, 16, 4, {4, 2})->route({}, {}, out);
  for (int t = 0; t < kTokens; ++t) {
    const std::set<ExpertId> own(&out.expert[4 * t], &out.expert[4 * t] + 4);
    std::set<int> groups;
    for (const ExpertId expert : own) groups.insert(index(expert) / 4);
    ASSERT_EQ(own.size(), 4U);
    ASSERT_LE(groups.size(), 2U);
  }
  for (int e = 0; e < 16; ++e) {
    const double p = counts[e] / 100;
    EXPECT_NEAR(static_cast<double>(std::ranges::count(out.expert, ExpertId{e})), p * kTokens,
                4 * std::sqrt(kTokens * p * (1 - p)));
  }
  EXPECT_NEAR(share_moved_by_limit(counts, 4, {4, 2}), 0, 1e-12);
}

TEST(CountSampler, SaysWhatAGroupLimitMoves) {
  // Each group has both choices of half of the tokens, so expert 0 gets 50 in place of 80, of 200.
  EXPECT_NEAR(share_moved_by_limit(std::vector{80.0, 20.0, 50.0, 50.0}, 2, {2, 1}), 0.15, 1e-12);
}

}  // namespace
}  // namespace switchyard
