#include "placement/optimizer.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "placement/policies.h"

namespace switchyard {
namespace {

struct Placeable {
  std::vector<double> loads;
  SlotRule rule;
};

Placeable any_placeable() {
  const int islands = *rc::gen::inRange(1, 4);
  const int groups = islands * *rc::gen::inRange(1, 4);
  const int experts = groups * *rc::gen::inRange(1, 6);
  const int devices = islands * *rc::gen::inRange(1, 6);
  const int slots = (experts + devices - 1) / devices + *rc::gen::inRange(0, 3);
  Placeable problem{{}, {{devices, slots, *rc::gen::arbitrary<bool>()}, groups, islands, true}};
  for (int e = 0; e < experts; ++e)
    problem.loads.push_back(*rc::gen::inRange(0, 30) * *rc::gen::inRange(0, 30));
  return problem;
}

void assert_obeys(const SlotTable& table, const Placeable& problem) {
  const auto& [shelves, groups, islands, fill, replica] = problem.rule;
  const auto experts = static_cast<int>(problem.loads.size());
  RC_ASSERT(table.missing({{}, shelves.devices}, experts) == ExpertId::none);
  RC_ASSERT(table.slots() <= shelves.slots);
  std::set<std::pair<int, int>> group_in_island;
  int copies = 0;
  for (int device = 0; device < shelves.devices; ++device) {
    for (const ExpertId expert : table.on(device)) {
      if (expert == ExpertId::none) continue;
      RC_ASSERT(std::ranges::count(table.on(device), expert) == 1);
      group_in_island.emplace(index(expert) / (experts / groups),
                              device / (shelves.devices / islands));
      ++copies;
    }
  }
  RC_ASSERT(std::ssize(group_in_island) == groups);
  RC_ASSERT(shelves.replicas || copies == experts);
}

RC_GTEST_PROP(Optimizer, ObeysTheRuleAndLiesBetweenItsBoundAndGreedy, ()) {
  const Placeable problem = any_placeable();
  const Balanced best = place_balanced(problem.loads, problem.rule);
  const SlotTable greedy = place_greedy(problem.loads, problem.rule);
  assert_obeys(best.table, problem);
  assert_obeys(greedy, problem);
  RC_ASSERT(busiest_load(best.table, problem.loads) <= busiest_load(greedy, problem.loads));
  RC_ASSERT(best.bound <= busiest_load(best.table, problem.loads) * (1 + 1e-12));
}

RC_GTEST_PROP(Optimizer, ObeysTheRuleUnderDriftAndSglangsReplicas, ()) {
  Placeable problem = any_placeable();
  if (*rc::gen::arbitrary<bool>())
    problem.rule.replica = earlier_sglang_rule(*rc::gen::inRange(1, 5));
  std::vector<std::vector<double>> windows(*rc::gen::inRange(1, 4),
                                           std::vector<double>(problem.loads.size()));
  for (std::size_t e = 0; e < problem.loads.size(); ++e)
    windows[e % windows.size()][e] = problem.loads[e];
  const SlotTable table =
      place_for_drift(problem.loads, problem.rule, drift_of(problem.loads, windows, {}));
  assert_obeys(table, problem);
  const auto busiest = [&](const SlotTable& one) {
    return busiest_load(one, problem.loads, problem.rule.replica);
  };
  RC_ASSERT(busiest(place_balanced(problem.loads, problem.rule).table) <=
            1.0001 * busiest(place_greedy(problem.loads, problem.rule)));
}

TEST(ReplicaShares, SglangSendsANodesTokensToItsFirstReplica) {
  // Three nodes of 4. Device 2 keeps its own, and the rest of its node go to 1. Node 1 goes to 5,
  // and node 2 to all three alike.
  std::vector<double> shares;
  replica_shares(std::vector{1, 2, 5}, 12, sglang_rule(4), shares);
  EXPECT_THAT(shares,
              ::testing::Pointwise(::testing::DoubleNear(1e-12),
                                   {(3 + 4 / 3.0) / 12, (1 + 4 / 3.0) / 12, (4 + 4 / 3.0) / 12}));
}

RC_GTEST_PROP(Optimizer, PlacingAgainComesWithinAHundredthAndThenRests, ()) {
  Placeable problem = any_placeable();
  const SlotTable earlier = place_greedy(problem.loads, problem.rule);
  std::ranges::reverse(problem.loads);
  const SlotTable table = place_again(problem.loads, problem.rule, earlier);
  assert_obeys(table, problem);
  RC_ASSERT(busiest_load(table, problem.loads) <=
            1.01 * busiest_load(place_balanced(problem.loads, problem.rule).table, problem.loads));
  RC_ASSERT(place_again(problem.loads, problem.rule, table) == table);
}

TEST(Optimizer, PlacingAgainMovesOnlyWhatItMust) {
  // Device 0 has both heavy experts and device 3 both light ones: one swap evens them out.
  const std::vector<double> loads = {15, 15, 10, 10, 10, 10, 5, 5};
  const SlotTable earlier = place_contiguous(8, 4);
  const SlotTable table = place_again(loads, {{4, 2}}, earlier);
  EXPECT_EQ(busiest_load(table, loads), 20);
  for (const int device : {1, 2})
    EXPECT_TRUE(std::ranges::equal(table.on(device), earlier.on(device)));
}

TEST(Nearest, IsTheOwnDeviceThenTheNodeThenAll) {
  const std::vector<std::int32_t> replicas = {1, 2, 5};  // devices 13, 14 and 17, in nodes of 4
  const auto for_source = [&](int source) {
    const auto found = nearest(replicas, DeviceId{12}, DeviceId{source}, {{1, 4}});
    return std::vector(found.begin(), found.end());
  };
  EXPECT_THAT(for_source(14), ::testing::ElementsAre(2));
  EXPECT_THAT(for_source(12), ::testing::ElementsAre(1, 2));
  EXPECT_THAT(for_source(19), ::testing::ElementsAre(5));
  EXPECT_EQ(for_source(20), replicas);
}

}  // namespace
}  // namespace switchyard
