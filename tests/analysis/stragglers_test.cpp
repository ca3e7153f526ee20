#include "analysis/stragglers.h"

#include <gtest/gtest.h>

namespace switchyard {
namespace {

/// A rank whose experts take 1 µs a row and 20 µs for each of 8 passes over weights.
RankStep working(double rows, double extra_seconds = 0) {
  const double seconds = rows * 1e-6 + 8 * 20e-6 + extra_seconds;
  return {seconds, 0, seconds, rows, 8};
}

std::vector<RankFinding> judged(const std::vector<std::vector<RankStep>>& steps) {
  return judge_ranks(steps, std::vector<std::int32_t>(steps[0].size(), 1), 1);
}

TEST(Stragglers, ASlowRankIsFoundBesideOneThatTakesLongerForMoreWork) {
  const std::vector step = {working(20'000), working(1000), working(1000, 3e-3), working(1000)};
  const auto ranks = judged({step, step, step});
  for (int r = 0; r < 4; ++r) {
    EXPECT_EQ(ranks[r].more_work, r == 0) << r;
    EXPECT_EQ(ranks[r].slow, r == 2) << r;
  }
  EXPECT_NEAR(ranks[2].slowdown, 4.16 / 1.16, 1e-9);
}

TEST(Stragglers, ANearlyIdleRankIsNotSlowForReadingItsWeights) {
  // Its time a row is 17 times the other's.
  const std::vector step = {working(10'000), working(10)};
  for (const RankFinding& rank : judged({step, step})) EXPECT_FALSE(rank.slow);
}

TEST(Stragglers, OneBadStepMakesNoRankSlow) {
  const std::vector even = {working(1000), working(1000)};
  const std::vector hiccup = {working(1000), working(1000, 1)};
  EXPECT_FALSE(judged({even, hiccup, even, even})[1].slow);
  EXPECT_FALSE(judged({hiccup})[1].slow);
  EXPECT_TRUE(judged({hiccup, hiccup})[1].slow);
}

}  // namespace
}  // namespace switchyard
