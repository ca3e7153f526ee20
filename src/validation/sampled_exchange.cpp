#include "validation/sampled_exchange.h"

#include <algorithm>

#include "cost/transit.h"
#include "placement/policies.h"
#include "routing/samplers.h"

namespace switchyard {
namespace {

CostSpec spec_of(const ExchangeBenchmark& b, const Network& network, const Libraries& libraries) {
  const Library library = libraries.exchange.value_or(Library());
  CostSpec spec;
  spec.top_k = b.top_k;
  spec.shape = {.d_model = b.hidden, .experts = b.experts};
  spec.dispatch_precision = library.sends(b.precision);
  // No capacity is stated, so nothing is padded.
  spec.exchange = {library.format == DispatchFormat::per_device ? DispatchFormat::per_device
                                                                : DispatchFormat::exact,
                   library.algorithm.value_or(Algorithm::direct), b.job.gpus, network.node_size()};
  spec.ep_size = b.job.gpus;
  spec.libraries = libraries;
  return spec;
}

/// The sum over tokens of how many different units of so many devices each goes to.
double units_reached(const Plan& plan, std::int32_t top_k, std::int32_t unit) {
  double sum = 0;
  for (auto token = plan.destination.begin(); token != plan.destination.end(); token += top_k) {
    for (auto choice = token; choice != token + top_k; ++choice) {
      sum += std::none_of(
                 token, choice,
                 [&](DeviceId before) { return index(before) / unit == index(*choice) / unit; })
                 ? 1
                 : 0;
    }
  }
  return sum;
}

}  // namespace

SampledExchange::SampledExchange(const ExchangeBenchmark& b, const Network& network,
                                 const Libraries& libraries) {
  // Beyond so many tokens, uniform routing is as even as it gets, and the bytes are scaled up.
  const std::int32_t gpus = b.job.gpus;
  const std::int32_t tokens = std::min({b.tokens, 1024, std::max(16, (1 << 22) / gpus / b.top_k)});
  const CostSpec spec = spec_of(b, network, libraries);
  const auto nodes = static_cast<std::int32_t>(divide_up(gpus, network.node_size()));
  SamplerSettings settings{.experts = b.experts, .devices = gpus};
  if (b.most_nodes > 0 && b.most_nodes < nodes) settings.limit = {nodes, b.most_nodes};
  const auto sampler = uniform_sampler(settings);
  const Placement placement(place_contiguous(b.experts, gpus), gpus, gpus, b.experts);
  Planner planner(spec.exchange, b.experts, gpus);
  LayerTraffic traffic(network, spec);
  Routed routed;
  for (std::int32_t gpu = 0; gpu < gpus; ++gpu) {
    routed.device = DeviceId{gpu};
    routed.kept.reset(tokens, b.top_k);
    sampler->route({}, routed.device, routed.kept);
    planner.plan(routed.device, routed.kept, placement, 0, routed.plan);
    traffic.add(routed);
    if (!b.rate) continue;
    gpus_a_token += units_reached(routed.plan, b.top_k, 1) / tokens / gpus;
    nodes_a_token += units_reached(routed.plan, b.top_k, network.node_size()) / tokens / gpus;
  }
  pattern = transit_of(network, spec, traffic, traffic.relayed_hops(network), false, {}).pattern;
  const double scale = 1.0 * b.tokens / tokens;
  pattern.bytes *= scale;
  for (Leg& leg : pattern.legs) leg.payload.unit_bytes *= scale;
}

}  // namespace switchyard
