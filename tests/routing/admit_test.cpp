#include "routing/admit.h"

#include <gmock/gmock.h>

#include "support/assignments.h"
#include "support/checks.h"

namespace switchyard::testing {
namespace {

Assignments admitted(const Assignments& asked, const Capacity& capacity, std::int64_t slots,
                     int reroute_rounds = 0, std::uint64_t seed = 0) {
  Assignments kept;
  Admitter(capacity, {}, 8, reroute_rounds, asked.size())
      .admit(asked, {slots, {}, {}}, RandomStream(seed, Purpose::priority), kept);
  return kept;
}

TEST(Admit, EachPriorityServesInItsOwnOrder) {
  // One slot at each of two experts.
  const Assignments asked = choosing({{0, 1}, {1, 0}, {0, 1}}, {.3F, .2F, .35F, .1F, .5F, .4F});
  const auto under = [&](Priority priority) {
    return served(admitted(asked, {.priority = priority}, 1));
  };
  EXPECT_EQ(under(Priority::choice), (Choices{{0, -1}, {1, -1}, {-1, -1}}));
  EXPECT_EQ(under(Priority::token), (Choices{{0, 1}, {-1, -1}, {-1, -1}}));
  EXPECT_EQ(under(Priority::weight), (Choices{{-1, -1}, {-1, -1}, {0, 1}}));
  EXPECT_EQ(under(Priority::batch), (Choices{{-1, -1}, {1, -1}, {0, -1}}));
}

TEST(Admit, RandomPriorityFavoursNoToken) {
  const Assignments asked = choosing({{0}, {0}, {0}, {0}, {0}});
  std::vector<double> losses(5);
  for (int seed = 0; seed < 2000; ++seed) {
    const Choices kept = served(admitted(asked, {.priority = Priority::random}, 4, 0, seed));
    ASSERT_EQ(std::ranges::count(kept, std::vector{-1}), 1);
    losses[std::ranges::find(kept, std::vector{-1}) - kept.begin()] += 1.0 / 2000;
  }
  // Five standard errors: 5·√(0.2·0.8/2000).
  EXPECT_TRUE(all_near(losses, std::vector(5, 0.2), 0.045));
}

TEST(Admit, EachGroupOfTokensHasSlotsOfItsOwnAndPaddingTakesNone) {
  EXPECT_EQ(served(admitted(choosing({{0}, {0}, {-1}, {0}}), {.group_tokens = 2}, 1)),
            (Choices{{0}, {-1}, {-1}, {0}}));
}

TEST(Admit, ADroppedTokenTriesItsNextBestExpertEachRound) {
  Assignments asked = choosing({{0}, {0}, {0}, {0}});
  asked.spares = 2;
  for (int token = 0; token < 4; ++token) {
    asked.spare_expert.insert(asked.spare_expert.end(), {ExpertId{1}, ExpertId{2}});
    asked.spare_score.insert(asked.spare_score.end(), {0.25F, 0.125F});
  }
  EXPECT_EQ(served(admitted(asked, {}, 1, 1)), (Choices{{0}, {1}, {-1}, {-1}}));
  const Assignments kept = admitted(asked, {}, 1, 4);
  EXPECT_EQ(served(kept), (Choices{{0}, {1}, {2}, {-1}}));
  EXPECT_EQ(kept.score[2], 0.125F);
}

TEST(Weights, AreNormalisedOverTheChosenOrTheKept) {
  Assignments kept = choosing({{0, 1, 2}}, {0.25F, 0.125F, 0.125F});
  kept.state[2] = State::dropped;
  const auto under = [&](Weighting weighting) {
    std::vector<float> weights(3);
    weigh(kept, weighting, weights);
    return weights;
  };
  EXPECT_TRUE(all_near(under({Normalize::none}), std::vector{0.25, 0.125, 0.0}, 1e-7));
  EXPECT_TRUE(all_near(under({Normalize::before, 2.5}), std::vector{1.25, 0.625, 0.0}, 1e-7));
  EXPECT_TRUE(all_near(under({Normalize::after}), std::vector{2.0 / 3, 1.0 / 3, 0.0}, 1e-7));
}

TEST(Weights, TheSecondChoiceIsAskedForInProportionToItsShare) {
  constexpr int kTokens = 20'000;
  std::vector<float> scores;
  for (int token = 0; token < kTokens; ++token) scores.insert(scores.end(), {0.4F, 0.1F});
  // Its share is 0.2: asked for with probability 0.2/0.5, and always under a threshold of 0.15.
  for (const auto& [threshold, probability] : {std::pair(0.5, 0.4), {0.15, 1.0}}) {
    Assignments asked = choosing(Choices(kTokens, {0, 1}), scores);
    skip_second_choices(threshold, RandomStream(0, Purpose::second_expert), asked);
    const auto skipped = static_cast<double>(std::ranges::count(asked.state, State::skipped));
    EXPECT_NEAR(1 - skipped / kTokens, probability,
                5 * std::sqrt(probability * (1 - probability) / kTokens));
  }
}

}  // namespace
}  // namespace switchyard::testing
