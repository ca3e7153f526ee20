#include "cost/traffic.h"

#include <algorithm>
#include <bit>

namespace switchyard {
namespace {

template <class T>
std::span<std::int64_t> words_of(std::vector<T>& values) {
  return {reinterpret_cast<std::int64_t*>(values.data()),
          values.size() * (sizeof(T) / sizeof(std::int64_t))};
}

}  // namespace

HopTraffic::HopTraffic(const Network& network, bool padded)
    : counters(network.counters() * (padded ? 4 : 2)),
      latency_bits(network.devices()),
      network_(&network),
      padded_(padded),
      writer_(network.devices()) {}

void HopTraffic::clear() {
  std::ranges::fill(counters, Count{});
  std::ranges::fill(latency_bits, 0);
  peers.clear();
}

void HopTraffic::add(const Flow& flow) {
  const std::int64_t each = network_->counters();
  Count* const out = counters.data();
  const double latency =
      network_->count_both_ways(flow.from, flow.to, flow.amount, out, out + each);
  if (padded_ && flow.useful > 0) {
    network_->count_both_ways(flow.from, flow.to, flow.useful, out + 2 * each, out + 3 * each);
  }
  // Doubles that are not negative are in the order of their bits.
  std::int64_t& longest = latency_bits[index(flow.from)];
  longest = std::max(longest, std::bit_cast<std::int64_t>(latency));
  writer_.add(flow.to);
}

std::vector<Load> HopTraffic::loads(Direction direction, bool with_padding) const {
  const int part = static_cast<int>(direction) + (padded_ && !with_padding ? 2 : 0);
  return network_->loads(
      std::span(counters).subspan(part * network_->counters(), network_->counters()));
}

std::vector<double> HopTraffic::latency() const {
  std::vector<double> seconds(latency_bits.size());
  std::ranges::transform(latency_bits, seconds.begin(),
                         [](std::int64_t bits) { return std::bit_cast<double>(bits); });
  return seconds;
}

LayerTraffic::LayerTraffic(const Network& network, const CostSpec& spec)
    : devices(network.devices()),
      kept(std::size_t(network.devices() / spec.ep_size) * spec.shape.experts),
      first(network, spec.exchange.format == DispatchFormat::padded),
      flows(spec.exchange.hops()),
      spec_(&spec) {}

void LayerTraffic::clear() {
  std::ranges::fill(devices, Device{});
  std::ranges::fill(kept, 0);
  first.clear();
  for (FlowSet& set : flows) set.clear();
}

void LayerTraffic::add(const Routed& routed) {
  std::int64_t* const of_group =
      &kept[std::size_t(index(routed.device) / spec_->ep_size) * spec_->shape.experts];
  for (const Served& served : routed.plan.served) of_group[index(served.expert)] += served.count;
  Device own;
  for (const Message& delivery : routed.plan.deliveries) {
    own.rows_out += delivery.rows;
    own.useful_out += std::min(delivery.rows, delivery.assignments);
    devices[index(delivery.to)].rows_in += delivery.rows;
    devices[index(delivery.to)].load += delivery.assignments;
  }
  devices[index(routed.device)].rows_out = own.rows_out;
  devices[index(routed.device)].useful_out = own.useful_out;

  const bool fluid = spec_->rule.solver.model == NetworkModel::fluid;
  for (std::size_t hop = 0; hop < flows.size(); ++hop) {
    for (const Message& message : routed.plan.hops[hop]) {
      if (message.from == message.to) continue;
      const Flow flow{message.from, message.to, message.rows,
                      std::min(message.rows, message.assignments)};
      if (hop == 0) first.add(flow);
      if (hop > 0 || fluid) flows[hop].add(flow);
    }
  }
  first.flush(routed.device);
}

void LayerTraffic::absorb(LayerTraffic& other) {
  const auto mine = sums();
  const auto theirs = other.sums();
  for (std::size_t i = 0; i < mine.size(); ++i) {
    std::ranges::transform(mine[i], theirs[i], mine[i].begin(), std::plus());
  }
  first.peers.insert(first.peers.end(), other.first.peers.begin(), other.first.peers.end());
  for (std::size_t hop = 0; hop < flows.size(); ++hop) {
    for (const Flow& flow : other.flows[hop].merged()) flows[hop].add(flow);
  }
}

std::vector<HopTraffic> LayerTraffic::relayed_hops(const Network& network) {
  std::vector<HopTraffic> hops;
  for (FlowSet& set : std::span(flows).subspan(1)) {
    HopTraffic& hop = hops.emplace_back(network, spec_->exchange.format == DispatchFormat::padded);
    const auto merged = set.merged();
    for (std::size_t i = 0; i < merged.size(); ++i) {
      hop.add(merged[i]);
      if (i + 1 == merged.size() || merged[i + 1].from != merged[i].from) hop.flush(merged[i].from);
    }
  }
  return hops;
}

std::vector<std::span<std::int64_t>> LayerTraffic::sums() {
  return {words_of(devices), kept, words_of(first.counters), first.latency_bits};
}

}  // namespace switchyard
