#include "cost/layer_cost.h"

#include <algorithm>

#include "core/blocks.h"
#include "cost/collectives.h"
#include "cost/slowdowns.h"

namespace switchyard {
namespace {

constexpr double kCountBytes = 4;

std::span<const std::int64_t> kept_in_group(const LayerTraffic& traffic, const Placement& placement,
                                            std::int32_t device) {
  return std::span(traffic.kept)
      .subspan(std::size_t(device / placement.ep_size()) * placement.experts());
}

ExpertId busiest_expert(const LayerTraffic& traffic, const Placement& placement, DeviceId device) {
  ExpertId busiest = ExpertId::none;
  double most = 0;
  for (const ExpertId expert : placement.slots(device)) {
    if (expert == ExpertId::none) continue;
    const double share =
        static_cast<double>(kept_in_group(traffic, placement, index(device))[index(expert)]) /
        static_cast<double>(placement.group(device).replicas(expert).size());
    if (share > most) busiest = expert, most = share;
  }
  return busiest;
}

/// Lays the relayed phases on the links.
std::vector<HopTraffic> relayed_hops(const Network& network, LayerTraffic& traffic, bool padded) {
  std::vector<HopTraffic> hops;
  for (FlowSet& set : std::span(traffic.flows).subspan(1)) {
    HopTraffic& hop = hops.emplace_back(network, padded);
    const auto flows = set.merged();
    for (std::size_t i = 0; i < flows.size(); ++i) {
      hop.add(flows[i]);
      if (i + 1 == flows.size() || flows[i + 1].from != flows[i].from) hop.flush(flows[i].from);
    }
  }
  return hops;
}

}  // namespace

LayerCoster::LayerCoster(const Network& network, const CostSpec& spec)
    : network_(network), spec_(spec), roofline_(network.topology(), spec) {}

std::vector<LayerCoster::Rows> LayerCoster::rows_of(const Placement& placement,
                                                    const LayerTraffic& traffic,
                                                    bool with_padding) const {
  std::vector<Rows> all(traffic.devices.size());
  for (std::int32_t d = 0; d < std::ssize(all); ++d) {
    const LayerTraffic::Device& device = traffic.devices[d];
    const std::int64_t computed = with_padding ? device.rows_in : device.load;
    const auto kept = kept_in_group(traffic, placement, d);
    const std::int64_t experts = std::ranges::count_if(
        placement.slots(DeviceId{d}),
        [&](ExpertId e) { return e != ExpertId::none && (with_padding || kept[index(e)] > 0); });
    all[d] = {static_cast<double>(with_padding ? device.rows_out : device.useful_out),
              static_cast<double>(std::min(device.rows_in, computed)),
              static_cast<double>(computed), static_cast<double>(experts)};
  }
  return all;
}

Durations::Compute LayerCoster::compute(const Rows& rows, double tokens) const {
  const double chunks = spec_.rule.chunks;
  // Every chunk reads the weights again, of as many experts as it has rows for.
  return {roofline_.router(tokens), roofline_.permute(tokens + rows.out),
          roofline_.permute(rows.in + rows.computed) / chunks,
          roofline_.experts(rows.computed / chunks, std::min(rows.experts, rows.computed / chunks)),
          roofline_.shared(tokens)};
}

std::vector<Durations::Compute> LayerCoster::compute(const std::vector<Rows>& rows,
                                                     double tokens) const {
  std::vector<Durations::Compute> all(rows.size());
  std::ranges::transform(rows, all.begin(), [&](const Rows& own) { return compute(own, tokens); });
  return all;
}

double LayerCoster::row_bytes(Direction direction) const {
  if (direction == Direction::back) {
    return static_cast<double>(spec_.shape.routed_width() * size_of(spec_.combine_precision));
  }
  // Rows sorted by expert need only their counts. A shared row carries its token's choices.
  return static_cast<double>(spec_.shape.routed_width() * size_of(spec_.dispatch_precision)) +
         (spec_.exchange.format == DispatchFormat::per_device
              ? static_cast<double>(kChoiceBytes * spec_.top_k)
              : 0);
}

std::vector<double> LayerCoster::transit(const HopTraffic& hop, std::span<const Flow> flows,
                                         Direction direction, bool with_padding,
                                         std::span<const DegradedLink> degraded,
                                         BusiestLink& busiest) const {
  const std::vector<double> busy = link_seconds(network_, hop.loads(direction, with_padding),
                                                row_bytes(direction) / spec_.rule.chunks, degraded);
  if (const BusiestLink own = busiest_link(network_, busy); own.seconds > busiest.seconds) {
    busiest = own;
  }
  std::vector<double> seconds(network_.devices());
  if (spec_.rule.solver.model == NetworkModel::bottleneck) {
    const auto by_group = block_seconds(network_, busy, hop.latency(), spec_.ep_size);
    const std::vector<bool> active = taking_part(hop.peers, network_.devices());
    for (std::size_t d = 0; d < seconds.size(); ++d) {
      seconds[d] = active[d] ? by_group[d / spec_.ep_size] : 0;
    }
    return seconds;
  }
  std::vector<Flow> moving;
  for (Flow flow : flows) {
    if (direction == Direction::back) std::swap(flow.from, flow.to);
    if (!with_padding) flow.amount = flow.useful;
    if (flow.amount > 0) moving.push_back(flow);
  }
  const auto arrivals = fluid_arrivals(network_, moving, busy, spec_.rule.solver.tolerance);
  for (std::size_t i = 0; i < moving.size(); ++i) {
    for (const DeviceId end : {moving[i].from, moving[i].to}) {
      seconds[index(end)] = std::max(seconds[index(end)], arrivals[i]);
    }
  }
  return seconds;
}

BusiestLink LayerCoster::add_network(LayerTraffic& traffic, std::span<const HopTraffic> relayed,
                                     bool with_padding, std::span<const DegradedLink> degraded,
                                     Durations& into) const {
  BusiestLink busiest;
  into.transit.resize(traffic.flows.size());
  for (std::size_t p = 0; p < into.transit.size(); ++p) {
    for (const Direction direction : {Direction::out, Direction::back}) {
      into.transit[p][static_cast<int>(direction)] =
          transit(p == 0 ? traffic.first : relayed[p - 1], traffic.flows[p].merged(), direction,
                  with_padding, degraded, busiest);
    }
  }
  busiest.seconds *= spec_.rule.chunks;
  return busiest;
}

Durations::Extras LayerCoster::extras(std::int32_t layer, const Placement& placement,
                                      const std::vector<DegradedLink>& degraded) {
  Known& known = known_[degraded.empty() ? 0 : 1];
  if (known.degraded != degraded) known = {degraded, {}, {}};
  const Collectives collectives(network_, degraded);
  if (!known.common) {
    Durations::Extras& common = known.common.emplace();
    if (spec_.balance_scope > 1) {
      common.balance =
          collectives.small_all_reduce(spec_.balance_scope, kCountBytes * spec_.shape.experts);
    }
    if (spec_.exchange.format != DispatchFormat::padded && spec_.ep_size > 1) {
      const auto counts = static_cast<double>(divide_up(spec_.shape.experts, spec_.ep_size));
      std::vector<double> once = collectives.small_all_to_all(spec_.ep_size, kCountBytes * counts);
      // Demand goes to the expert's device and grants come back; both ends then know the sizes.
      for (double& seconds : once) seconds *= spec_.pooled ? 2 : 1;
      (spec_.pooled ? common.demand : common.sizes) = std::move(once);
    }
    if (spec_.backward) {
      common.gradient_all_reduce =
          collectives.all_reduce(4.0 * spec_.shape.d_model * spec_.shape.experts +
                                 spec_.shape.shared_weights() * spec_.activation_bytes());
    }
  }
  Durations::Extras own = *known.common;
  if (!spec_.backward) return own;
  const auto [entry, fresh] = known.copies_sum.try_emplace(layer);
  if (fresh) {
    entry->second = collectives.all_reduce_copies(
        placement, spec_.shape.network_weights() * spec_.activation_bytes());
  }
  own.gradient_all_reduce += entry->second;
  return own;
}

LayerCost LayerCoster::cost(Pass pass, const Placement& placement, LayerTraffic& traffic) {
  LayerCost cost;
  const auto keep = [&](Part part, const Durations& durations) {
    cost.parts[static_cast<int>(part)] = durations;
  };
  const bool padded = spec_.exchange.format == DispatchFormat::padded;
  std::vector<HopTraffic> relayed = relayed_hops(network_, traffic, padded);
  const std::vector<Rows> rows = rows_of(placement, traffic, false);
  Rows mean;
  for (const auto field : {&Rows::out, &Rows::in, &Rows::computed}) {
    for (const Rows& own : rows) mean.*field += own.*field;
    mean.*field /= static_cast<double>(rows.size());
  }
  // Under an even load no expert would be idle.
  mean.experts = 1.0 * spec_.shape.experts / spec_.ep_size;

  const double tokens = spec_.tokens_in(pass.layer);
  Durations so_far;
  so_far.compute.assign(rows.size(), compute(mean, tokens));
  keep(Part::ideal, so_far);

  so_far.compute = compute(rows, tokens);
  keep(Part::imbalance, so_far);

  cost.critical.link = add_network(traffic, relayed, false, {}, so_far);
  so_far.extras = extras(pass.layer, placement, {});
  keep(Part::network, so_far);

  if (padded) {
    so_far.compute = compute(rows_of(placement, traffic, true), tokens);
    cost.critical.link = add_network(traffic, relayed, true, {}, so_far);
    keep(Part::padding, so_far);
  }

  const std::vector<double> slowdowns = compute_slowdowns(spec_, pass);
  for (std::size_t d = 0; d < slowdowns.size(); ++d) {
    cost.slowdown = std::max(cost.slowdown, slowdowns[d]);
    using C = Durations::Compute;
    for (const auto field :
         {&C::route, &C::source_permute, &C::expert_permute, &C::experts, &C::shared}) {
      so_far.compute[d].*field *= slowdowns[d];
    }
  }
  const std::vector<DegradedLink> degraded = degraded_links(spec_, network_, pass.step);
  if (!degraded.empty()) {
    cost.critical.link = add_network(traffic, relayed, true, degraded, so_far);
    so_far.extras = extras(pass.layer, placement, degraded);
  }
  if (!slowdowns.empty() || !degraded.empty()) keep(Part::stragglers, so_far);

  const auto longest = std::ranges::max_element(
      so_far.compute, {}, [&](const auto& own) { return own.total(spec_.rule.chunks); });
  cost.critical.device = DeviceId(longest - so_far.compute.begin());
  cost.critical.device_seconds = longest->total(spec_.rule.chunks);
  cost.critical.expert = busiest_expert(traffic, placement, cost.critical.device);
  cost.peers.push_back(std::move(traffic.first.peers));
  for (HopTraffic& hop : relayed) cost.peers.push_back(std::move(hop.peers));
  return cost;
}

}  // namespace switchyard
