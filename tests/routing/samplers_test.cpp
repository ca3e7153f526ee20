#include "routing/samplers.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "routing/admit.h"
#include "routing/popularity.h"
#include "support/assignments.h"
#include "support/checks.h"

namespace switchyard::testing {
namespace {

Assignments sampled(const Source& source, int device, int tokens, int k) {
  Assignments asked;
  asked.reset(tokens, k);
  source.route({}, DeviceId{device}, asked);
  return asked;
}

std::vector<double> shares(const Assignments& asked, int experts) {
  std::vector<double> share(experts);
  for (const ExpertId expert : asked.expert) share[index(expert)] += 1.0 / asked.size();
  return share;
}

/// In percent, for the uniform sampler.
double drop_rate(int experts, int k, const Capacity& capacity, int tokens, int devices) {
  const auto source = uniform_sampler({.experts = experts, .devices = devices});
  const std::int64_t slots =
      slots_for(capacity, tokens / capacity.token_groups(tokens), experts, k);
  Admitter admitter(capacity, {}, experts, 0, tokens * k);
  Assignments kept;
  std::int64_t dropped = 0;
  for (int device = 0; device < devices; ++device) {
    admitter.admit(sampled(*source, device, tokens, k), {slots, {}, {}},
                   RandomStream(0, Purpose::priority), kept);
    dropped += std::ranges::count(kept.state, State::dropped);
  }
  return 100 * static_cast<double>(dropped) / devices / kept.size();
}

TEST(Samplers, UniformRoutingDropsWhatTheBinomialSays) {
  // E[(X − slots)⁺]/E[X] for X ~ Binomial(4096, k/E), in percent, at factors 1, 1.25 and 2.
  struct Row {
    int experts, k;
    double percent[3];
  };
  for (const Row& row :
       {Row{64, 1, {4.941, 0.127, 0}}, Row{64, 2, {3.468, 0.008, 0}},
        Row{2048, 1, {27.060, 10.894, 3.753}}, Row{2048, 2, {19.527, 10.248, 0.838}}}) {
    const double factors[] = {1, 1.25, 2};
    for (int i = 0; i < 3; ++i) {
      // Drops come in clumps of under ten, so their variance is under ten times their mean.
      const double error = 100 * std::sqrt(10 * row.percent[i] / 100 / (1024.0 * 4096 * row.k));
      EXPECT_NEAR(drop_rate(row.experts, row.k, {factors[i]}, 4096, 1024), row.percent[i],
                  4 * error + 0.0005);
    }
  }
}

TEST(Samplers, SmallerGroupsOfTokensDropMore) {
  // The same formula at E = 128 and a factor of 1.25, for S = 1,024 and 8,192.
  EXPECT_NEAR(drop_rate(128, 1, {.group_tokens = 1024}, 8192, 256), 5.3, 0.1);
  EXPECT_NEAR(drop_rate(128, 1, {}, 8192, 256), 0.13, 0.02);
}

TEST(Samplers, ZipfGivesTheIthExpertAShareOfOneOverI) {
  std::vector<double> share = shares(sampled(*zipf_sampler({.experts = 4}), 0, 200'000, 1), 4);
  std::ranges::sort(share, std::greater());
  // 1 + ½ + ⅓ + ¼ = 25/12.
  EXPECT_TRUE(all_near(share, std::vector{0.48, 0.24, 0.16, 0.12}, 0.005));
}

TEST(Samplers, ATokensExpertsAreDistinctHoweverSkewed) {
  const auto source = zipf_sampler({.experts = 12, .exponent = 16});
  for (const auto& token : served(sampled(*source, 0, 100, 12))) {
    ASSERT_EQ(std::set(token.begin(), token.end()).size(), 12);
  }
}

TEST(Samplers, ASecondDrawFollowsTheWeightsThatAreLeft) {
  // The first is as good as always 0, and the second then splits 3 to 1.
  const Popularity popularity(std::vector{1e12, 3.0, 1.0});
  RandomStream stream(0, Purpose::sampler);
  double ones = 0;
  for (int i = 0; i < 10'000; ++i) {
    std::int32_t drawn[2];
    popularity.draw_distinct(stream, drawn, 2);
    ones += drawn[1] == 1 ? 1e-4 : 0;
  }
  EXPECT_NEAR(ones, 0.75, 0.022);
}

TEST(Samplers, DomainsAreSkewedOnADeviceAndEvenOverall) {
  const auto source =
      domain_sampler({.experts = 12, .devices = 8, .domains = 4, .sequence_length = 20'000});
  std::vector<double> overall(12);
  for (int device = 0; device < 8; ++device) {
    const std::vector<double> share = shares(sampled(*source, device, 20'000, 1), 12);
    // A domain's three home experts share the first of the weights 12, 6, 4, 3.
    EXPECT_NEAR(std::ranges::max(share), 0.48 / 3, 0.013);
    for (int e = 0; e < 12; ++e) overall[e] += share[e] / 8;
  }
  EXPECT_TRUE(all_near(overall, std::vector(12, 1.0 / 12), 0.0035));
}

}  // namespace
}  // namespace switchyard::testing
