#include "cost/peers.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "core/random.h"
#include "network/flows.h"

namespace switchyard {
namespace {

RC_GTEST_PROP(Peers, ADeviceStartsWithTheLatestThatItReceivesFrom, (std::uint64_t seed)) {
  const int devices = *rc::gen::inRange(1, 200);
  const double density = *rc::gen::element(0.002, 0.05, 0.9);
  RandomStream stream(seed, Purpose::sampler);
  std::vector<double> ready(devices);
  for (double& time : ready) time = static_cast<double>(stream.below(50));
  std::vector<double> out = ready;
  std::vector<double> back = ready;
  std::vector<bool> active(devices);
  Peers peers;
  PeerWriter writer(devices);
  for (int from = 0; from < devices; ++from) {
    for (int to = 0; to < devices; ++to) {
      if (stream.uniform() >= density) continue;
      writer.add(DeviceId{to});
      out[to] = std::max(out[to], ready[from]);
      back[from] = std::max(back[from], ready[to]);
      active[from] = active[to] = true;
    }
    writer.flush(DeviceId{from}, peers);
  }
  RC_ASSERT(when_senders_are_ready(peers, Direction::out, ready) == out);
  RC_ASSERT(when_senders_are_ready(peers, Direction::back, ready) == back);
  RC_ASSERT(taking_part(peers, devices) == active);
}

TEST(FlowSet, MergesTheFlowsOfEachPairThroughSeveralCompactions) {
  FlowSet set;
  std::map<std::pair<DeviceId, DeviceId>, std::int64_t> expected;
  RandomStream stream(0, Purpose::sampler);
  for (int i = 0; i < 300'000; ++i) {
    const Flow flow{DeviceId(stream.below(90)), DeviceId(stream.below(90)), i % 7};
    set.add(flow);
    expected[{flow.from, flow.to}] += flow.amount;
  }
  ASSERT_EQ(set.merged().size(), expected.size());
  auto next = expected.begin();
  for (const Flow& flow : set.merged()) {
    EXPECT_EQ(std::pair(flow.from, flow.to), next->first);
    EXPECT_EQ(flow.amount, next++->second);
  }
}

}  // namespace
}  // namespace switchyard
