#include "cost/slowdowns.h"

#include <algorithm>

#include "core/functions.h"
#include "core/random.h"

namespace switchyard {
namespace {

bool includes(const std::optional<std::vector<std::int64_t>>& steps, std::int64_t step) {
  return !steps || std::ranges::binary_search(*steps, step);
}

}  // namespace

std::vector<double> compute_slowdowns(const CostSpec& spec, Pass pass) {
  std::vector<double> factors;
  if (const RandomDelay& random_delay = spec.rule.random_delay;
      random_delay.mean > 0 && includes(random_delay.steps, pass.step)) {
    RandomStream stream(spec.seed, Purpose::random_delay, pass);
    factors.resize(spec.exchange.devices);
    for (double& factor : factors) {
      const double x =
          (random_delay.tail - 1) * (power(1 - stream.uniform(), -1 / random_delay.tail) - 1);
      factor = 1 + random_delay.mean * std::max(0.0, x);
    }
  }
  for (const Straggler& straggler : spec.stragglers) {
    if (!straggler.tier.empty() || !includes(straggler.steps, pass.step)) continue;
    factors.resize(spec.exchange.devices, 1);
    factors[straggler.device] *= straggler.slowdown;
  }
  return factors;
}

std::vector<DegradedLink> degraded_links(const CostSpec& spec, const Network& network,
                                         std::int64_t step) {
  const Topology& topology = network.topology();
  std::vector<DegradedLink> degraded;
  for (const Straggler& straggler : spec.stragglers) {
    if (straggler.tier.empty() || !includes(straggler.steps, step)) continue;
    const int tier = find_tier(topology, straggler.tier, topology.name, "stragglers.tier");
    for (const std::int32_t link : network.links_at(DeviceId{straggler.device}, tier)) {
      degraded.push_back({link, straggler.slowdown});
    }
  }
  // Two devices that name the same link do not make it slow twice over.
  std::ranges::sort(degraded, {}, [](DegradedLink d) { return std::pair(d.link, -d.slowdown); });
  degraded.erase(std::ranges::unique(degraded, {}, &DegradedLink::link).begin(), degraded.end());
  return degraded;
}

}  // namespace switchyard
