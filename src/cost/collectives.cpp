#include "cost/collectives.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "core/blocks.h"
#include "network/prediction.h"

namespace switchyard {
namespace {

constexpr std::int32_t kDirectUpTo = 64;

void add_to(std::vector<double>& sum, const std::vector<double>& more) {
  sum.resize(more.size());
  std::ranges::transform(sum, more, sum.begin(), std::plus());
}

}  // namespace

/// The rings within the units of one tier.
struct Collectives::Stage {
  FlowSet flows;
  std::size_t longest = 0;
};

Collectives::Collectives(const Network& network, const std::optional<Library>& library,
                         std::span<const DegradedLink> degraded)
    : network_(network),
      library_(library),
      cost_(network.topology(), library, {Reach::network}),
      degraded_(degraded) {}

std::vector<double> Collectives::block_seconds(std::span<const Load> loads,
                                               std::span<const double> latency, double unit_bytes,
                                               std::int32_t block) const {
  const Payload payload{unit_bytes};
  const std::vector<double> busy = link_seconds(network_, cost_, loads, payload, degraded_);
  std::vector<double> seconds;
  for (const HopTime time : block_times(network_, cost_, busy, latency, payload, block))
    seconds.push_back(time.seconds());
  return seconds;
}

double Collectives::sends(std::span<const Flow> flows, double unit_bytes) const {
  const Laid laid(network_, flows);
  return block_seconds(laid.loads, laid.latency, unit_bytes, network_.devices()).front();
}

std::vector<double> Collectives::round(std::int32_t block, std::span<const std::int32_t> distances,
                                       double bytes, bool swap) const {
  std::vector<Count> counters(network_.counters());
  std::vector<double> latency(network_.devices());
  for (std::int32_t d = 0; d < network_.devices(); ++d) {
    const std::int32_t first = d / block * block;
    const std::int32_t size = std::min(block, network_.devices() - first);
    for (const std::int32_t distance : distances) {
      if (distance >= size) break;
      const bool paired = swap && std::has_single_bit(static_cast<std::uint32_t>(size));
      const DeviceId to{first + (paired ? (d - first) ^ distance : (d - first + distance) % size)};
      latency[d] = std::max(latency[d], network_.count(DeviceId{d}, to, 1, counters.data()));
    }
  }
  return block_seconds(network_.loads(counters), latency, bytes, block);
}

std::vector<double> Collectives::small_all_to_all(std::int32_t block, double bytes_a_peer) const {
  std::vector<double> seconds(divide_up(network_.devices(), block));
  for (std::int32_t distance = 1; distance < block; distance *= 2) {
    // A round passes on the parts whose distance to their goal has this bit.
    const std::int32_t parts =
        block / (2 * distance) * distance + std::max(0, block % (2 * distance) - distance);
    add_to(seconds, round(block, {&distance, 1}, parts * bytes_a_peer));
  }
  if (block > 2 && block <= kDirectUpTo) {
    std::vector<std::int32_t> all(block - 1);
    std::iota(all.begin(), all.end(), 1);
    std::ranges::transform(seconds, round(block, all, bytes_a_peer), seconds.begin(),
                           std::ranges::min);
  } else if (block > kDirectUpTo && library_) {
    // A library's floor makes every round dear. One block stands for all, to spare their messages.
    const Network one(network_.topology(), {block});
    const double direct = Predictor(one, library_).even({block * bytes_a_peer}).seconds.value;
    for (double& own : seconds) own = std::min(own, direct);
  }
  return seconds;
}

std::vector<double> Collectives::small_all_reduce(std::int32_t block, double bytes) const {
  std::vector<double> seconds(divide_up(network_.devices(), block));
  if (library_) {
    std::vector<Communicator> blocks(seconds.size(), {{}, bytes});
    for (std::int32_t d = 0; d < network_.devices(); ++d)
      blocks[d / block].members.push_back(DeviceId{d});
    std::ranges::fill(seconds, among(blocks, Collective::all_reduce).value);
    return seconds;
  }
  for (std::int32_t distance = 1; distance < block; distance *= 2) {
    add_to(seconds, round(block, {&distance, 1}, bytes, true));
  }
  return seconds;
}

/// The members in each unit of a tier first reduce among themselves. As many as the smallest unit
/// has then each take a part of the bytes on to the next tier, so that many links out of a unit are
/// used, as by NCCL's several rings.
void Collectives::add_rings(const std::vector<DeviceId>& members, double bytes, std::size_t tier,
                            std::vector<Stage>& stages) const {
  if (members.size() < 2) return;
  const std::int32_t unit = network_.topology().tiers[tier].devices;
  std::vector<std::size_t> firsts;
  std::size_t fewest = members.size();
  for (std::size_t first = 0, n = 0; first < members.size(); first += n) {
    for (n = 1; first + n < members.size() &&
                index(members[first + n]) / unit == index(members[first]) / unit;)
      ++n;
    firsts.push_back(first);
    fewest = std::min(fewest, n);
    if (n == 1) continue;
    const auto size = static_cast<double>(n);
    const auto ring = std::span(members).subspan(first, n);
    for (const Flow& flow :
         ring_flows(network_.topology(), tier, ring, std::ceil((size - 1) / size * bytes)))
      stages[tier].flows.add(flow);
    stages[tier].longest = std::max(stages[tier].longest, n);
  }
  std::vector<DeviceId> onward(firsts.size());
  for (std::size_t place = 0; place < fewest; ++place) {
    std::ranges::transform(firsts, onward.begin(),
                           [&](std::size_t first) { return members[first + place]; });
    add_rings(onward, bytes / static_cast<double>(fewest), tier + 1, stages);
  }
}

double Collectives::tier_by_tier(std::span<const Communicator> communicators, double passes) const {
  std::vector<Stage> stages(network_.topology().tiers.size());
  for (const Communicator& one : communicators)
    add_rings(one.members, passes * one.bytes, 0, stages);
  double seconds = 0;
  for (Stage& stage : stages) {
    if (stage.longest == 0) continue;
    // A ring's bytes, but the rounds of halving and doubling: libraries switch to those when a
    // ring's many rounds would matter.
    const double rounds = passes * static_cast<double>(std::bit_width(stage.longest - 1));
    Laid laid(network_, stage.flows.merged());
    for (Load& load : laid.loads) load.messages *= rounds;
    seconds += std::ranges::max(link_seconds(network_, cost_, laid.loads, {}, degraded_)) +
               rounds * std::ranges::max(laid.latency);
  }
  return seconds;
}

Estimate Collectives::among(std::span<const Communicator> communicators,
                            Collective collective) const {
  const Topology& topology = network_.topology();
  const RingLoad load(network_, communicators, degraded_);
  const double seconds =
      library_ && library_->collectives
          ? load.seconds(topology, *library_->collectives, collective)
          : tier_by_tier(communicators, collective == Collective::all_reduce ? 2 : 1);
  return {seconds, spread_of(topology, library_, load, collective, seconds)};
}

Estimate Collectives::all_reduce(double bytes) const {
  return among(strided_groups(network_.devices(), network_.devices(), 1, bytes),
               Collective::all_reduce);
}

Estimate Collectives::all_reduce_copies(const Placement& placement, double bytes_an_expert) const {
  std::map<std::vector<DeviceId>, std::int32_t> experts_on;
  for (std::int32_t e = 0; e < placement.experts(); ++e) {
    std::vector<DeviceId> copies(placement.copies_before(ExpertId{e}, placement.devices()));
    for (std::int32_t i = 0; i < std::ssize(copies); ++i)
      copies[i] = placement.copy(ExpertId{e}, i);
    ++experts_on[copies];
  }
  std::vector<Communicator> communicators;
  communicators.reserve(experts_on.size());
  for (const auto& [copies, experts] : experts_on)
    communicators.push_back({copies, experts * bytes_an_expert});
  return among(communicators, Collective::all_reduce);
}

}  // namespace switchyard
