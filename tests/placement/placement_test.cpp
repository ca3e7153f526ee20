#include "placement/placement.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "placement/policies.h"

namespace switchyard {
namespace {

using ::testing::ElementsAre;

std::vector<int> held_by(const Placement& placement, int device) {
  std::vector<int> experts;
  for (const ExpertId expert : placement.slots(DeviceId{device})) {
    if (expert != ExpertId::none) experts.push_back(index(expert));
  }
  return experts;
}

TEST(Placement, ContiguousGivesTheFirstDevicesOneMore) {
  const Placement placement(place_contiguous(30, 8), 8, 8, 30);
  std::vector<std::size_t> sizes(8);
  for (int device = 0; device < 8; ++device) sizes[device] = held_by(placement, device).size();
  EXPECT_THAT(sizes, ElementsAre(4, 4, 4, 4, 4, 4, 3, 3));
  EXPECT_THAT(held_by(placement, 6), ElementsAre(24, 25, 26));
}

TEST(Placement, RoundRobinRepeatsInEachGroup) {
  const Placement placement(place_round_robin(10, 4), 12, 4, 10);
  EXPECT_THAT(held_by(placement, 9), ElementsAre(1, 5, 9));
  EXPECT_EQ(placement.copies_before(ExpertId{5}, 6), 2);  // devices 1 and 5
  EXPECT_EQ(placement.copy(ExpertId{5}, 2), DeviceId{9});
}

TEST(Placement, TheDefaultGroupIsTheLargestDivisorUpToTheExperts) {
  EXPECT_EQ(default_ep_size(2048, 128), 128);
  EXPECT_EQ(default_ep_size(20, 8), 5);
  EXPECT_EQ(default_ep_size(13, 8), 1);
  EXPECT_EQ(default_ep_size(12, 127), 12);
}

RC_GTEST_PROP(Placement, EveryPolicyHoldsEachExpertOnce, (std::uint64_t seed)) {
  const int experts = *rc::gen::inRange(1, 100);
  const int devices = *rc::gen::inRange(1, 40);
  for (const SlotTable& table :
       {place_contiguous(experts, devices), place_round_robin(experts, devices),
        place_random(experts, devices, RandomStream(seed, Purpose::placement))}) {
    for (int e = 0; e < experts; ++e)
      RC_ASSERT(std::ranges::count(table.experts, ExpertId{e}) == 1);
  }
}

}  // namespace
}  // namespace switchyard
