#include "network/prediction.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

/// Messages that are held in memory, to be merged.
void check_listed(double messages) {
  constexpr std::int64_t kMost = 17'000'000;
  if (messages <= kMost) return;
  refuse("this exchange has {} messages to list, and the limit is {}; use fewer devices",
         format_count(messages), with_commas(kMost));
}

/// An even exchange's messages, hop by hop. What a source sends to one node travels together until
/// the last hop.
std::vector<FlowSet> even_relays(const Exchange& route) {
  check_listed(1.0 * route.devices * (1.0 * route.devices / route.node_size + route.node_size));
  const int last = route.hops() - 1;
  const auto end_of = [&](std::int32_t node) {
    return std::min(route.devices, node + route.node_size);
  };
  std::vector<FlowSet> hops(route.hops());
  std::vector<std::int64_t> sources(route.devices);  // that each device relays for
  for (std::int32_t source = 0; source < route.devices; ++source) {
    for (std::int32_t node = 0; node < route.devices; node += route.node_size) {
      const auto stop = [&](int done) {
        return route.stop(done, DeviceId{source}, DeviceId{node});
      };
      for (int hop = 0; hop < last; ++hop) {
        if (stop(hop) != stop(hop + 1))
          hops[hop].add({stop(hop), stop(hop + 1), end_of(node) - node});
      }
      ++sources[index(stop(last))];
    }
  }
  for (std::int32_t relay = 0; relay < route.devices; ++relay) {
    const std::int32_t node = relay - relay % route.node_size;
    for (std::int32_t to = node; to < end_of(node); ++to) {
      if (to != relay) hops[last].add({DeviceId{relay}, DeviceId{to}, sources[relay]});
    }
  }
  return hops;
}

}  // namespace

struct Predictor::Hop {
  std::span<const Flow> flows;  ///< only the fluid model looks at them
  std::vector<Load> loads;
  double latency = 0;
};

Exchange Predictor::route() const {
  return {.algorithm = library_ && library_->algorithm ? *library_->algorithm : Algorithm::direct,
          .devices = network_.devices(),
          .node_size = network_.node_size()};
}

std::vector<Predictor::Hop> Predictor::laid(std::span<FlowSet> hops) const {
  std::vector<Hop> all;
  for (FlowSet& hop : hops) {
    Laid on_links(network_, hop.merged());
    all.push_back({hop.merged(), std::move(on_links.loads), std::ranges::max(on_links.latency)});
  }
  return all;
}

void Predictor::time(std::span<const Hop> hops, double unit_bytes, std::int32_t ranks,
                     Prediction& out) const {
  const Reach reach = outermost_of(out.tier_bytes) > 1 ? Reach::network : Reach::node;
  out.pattern.scope = {reach, ranks};
  out.pattern.bytes = out.size;
  if (const double all = std::accumulate(out.tier_bytes.begin(), out.tier_bytes.end(), 0.0);
      all > 0)
    out.pattern.skew = out.size * network_.devices() / all;
  Leg& leg = out.pattern.legs.emplace_back(Leg{{}, {unit_bytes}});
  const ExchangeCost cost(network_.topology(), library_, out.pattern.scope);
  HopTime all;
  for (const Hop& hop : hops) {
    const HopLoad& load = leg.hops.emplace_back(network_, hop.loads, hop.latency);
    const std::vector<double> busy = link_seconds(network_, cost, hop.loads, leg.payload);
    const BusiestLink busiest = busiest_link(network_, busy);
    if (!load.reach || busiest.seconds == 0) continue;
    if (busiest.seconds > out.busiest.seconds) {
      out.busiest = busiest;
      out.busiest_bytes =
          hop.loads[std::ranges::max_element(busy) - busy.begin()].amount * unit_bytes;
    }
    HopTime own{cost.start_up(*load.reach, hop.latency, leg.payload), busiest.seconds};
    if (solver_.model == NetworkModel::fluid) {
      check_fluid_flows(static_cast<double>(hop.flows.size()));
      own.moving = std::ranges::max(fluid_arrivals(network_, hop.flows, busy, solver_.tolerance)) -
                   hop.latency;
    }
    all = cost.joined(all, own);
  }
  out.latency = all.start_up;
  out.seconds = {all.seconds(), out.pattern.estimate(network_.topology(), library_).spread};
}

Prediction Predictor::flows(std::span<const Flow> flows, double unit_bytes, std::int32_t ranks,
                            bool send) const {
  if (solver_.model == NetworkModel::fluid) check_fluid_flows(static_cast<double>(flows.size()));
  Prediction out;
  out.pattern.send = send;
  out.tier_bytes.resize(network_.topology().tiers.size() + 1);
  for (const Flow& flow : flows) {
    out.tier_bytes[network_.distance(flow.from, flow.to)] +=
        static_cast<double>(flow.amount) * unit_bytes;
  }
  out.size = largest_buffer(flows, network_.devices()) * unit_bytes;
  const Exchange way = route();
  if (way.hops() == 1) {
    Laid direct(network_, flows);
    time(std::array{Hop{flows, std::move(direct.loads), std::ranges::max(direct.latency)}},
         unit_bytes, ranks, out);
    return out;
  }
  std::vector<FlowSet> hops(way.hops());
  for (const Flow& flow : flows) {
    for (int hop = 0; hop < way.hops(); ++hop) {
      const Flow part{way.stop(hop, flow.from, flow.to), way.stop(hop + 1, flow.from, flow.to),
                      flow.amount};
      if (part.from != part.to) hops[hop].add(part);
    }
  }
  time(laid(hops), unit_bytes, ranks, out);
  return out;
}

Prediction Predictor::even(Bytes size) const {
  const std::int32_t devices = network_.devices();
  const double each = size.value / devices;
  Prediction out;
  out.size = size.value;
  double closer = 0;  // pairs within a unit of the tier before
  for (int distance = 0; distance <= std::ssize(network_.topology().tiers); ++distance) {
    double pairs = 0;
    for (std::int32_t first = 0, end = 0; first < devices; first = end) {
      while (end < devices && network_.distance(DeviceId{first}, DeviceId{end}) <= distance) ++end;
      pairs += static_cast<double>(end - first) * (end - first);
    }
    out.tier_bytes.push_back((pairs - std::exchange(closer, pairs)) * each);
  }
  if (route().hops() > 1) {
    std::vector<FlowSet> hops = even_relays(route());
    time(laid(hops), each, devices, out);
    return out;
  }

  std::vector<Flow> flows;
  if (solver_.model == NetworkModel::fluid) {
    check_fluid_flows(static_cast<double>(devices) * devices);
    for (std::int32_t pair = 0; pair < devices * devices; ++pair) {
      flows.push_back({DeviceId{pair / devices}, DeviceId{pair % devices}, 1});
    }
  }
  std::vector<Count> counters(network_.counters());
  double latency = 0;
  for (const Crossings& crossings : network_.count_even(counters.data()))
    latency = std::max(latency, latency_of(network_.topology().tiers, crossings));
  time(std::array{Hop{flows, network_.loads(counters), latency}}, each, devices, out);
  return out;
}

Prediction Predictor::among(std::span<const Communicator> groups, Collective collective) const {
  const auto ranks = static_cast<std::int32_t>(groups.front().members.size());
  const double bytes = groups.front().bytes;
  const bool send = collective == Collective::send;
  if (!send && groups.size() == 1) return even({bytes});
  check_listed(1.0 * network_.devices() * (send ? 1 : ranks));
  std::vector<Flow> all;
  for (const Communicator& group : groups) {
    for (std::int32_t i = 0; i < ranks; ++i) {
      for (std::int32_t ahead = 1; ahead <= (send ? 1 : ranks); ++ahead)
        all.push_back({group.members[i], group.members[(i + ahead) % ranks], 1});
    }
  }
  return send ? flows(all, bytes, std::min(ranks, 2), true) : flows(all, bytes / ranks, ranks);
}

}  // namespace switchyard
