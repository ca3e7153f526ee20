#include "cost/layer_cost.h"

#include <algorithm>
#include <cmath>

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

/// One device's rows, or the mean device's.
struct DeviceRows {
  double out = 0, in = 0, computed = 0;
};

DeviceRows rows_of(const LayerTraffic::Device& device, bool with_padding) {
  const std::int64_t computed = with_padding ? device.rows_in : device.load;
  return {static_cast<double>(with_padding ? device.rows_out : device.useful_out),
          static_cast<double>(std::min(device.rows_in, computed)), static_cast<double>(computed)};
}

DeviceRows mean_rows(const LayerTraffic& traffic, bool with_padding) {
  DeviceRows mean;
  for (const auto field : {&DeviceRows::out, &DeviceRows::in, &DeviceRows::computed}) {
    for (const LayerTraffic::Device& device : traffic.devices)
      mean.*field += rows_of(device, with_padding).*field;
    mean.*field /= static_cast<double>(traffic.devices.size());
  }
  return mean;
}

/// Fills `rows` with those of each expert on a device, which has `total`. An expert's replicas are
/// taken to get equal shares, as far as that total allows.
void split_among_experts(const LayerTraffic& traffic, const Placement& placement, DeviceId device,
                         double total, bool with_padding, std::vector<double>& rows) {
  const auto kept = kept_in_group(traffic, placement, index(device));
  const Placement::Group group = placement.group(device);
  rows.clear();
  double sum = 0;
  for (const ExpertId expert : placement.slots(device)) {
    if (expert == ExpertId::none) continue;
    sum += rows.emplace_back((with_padding ? 1 : static_cast<double>(kept[index(expert)])) /
                             static_cast<double>(group.replicas(expert).size()));
  }
  for (double& own : rows) own *= sum > 0 ? total / sum : 0;
}

}  // namespace

LayerCoster::LayerCoster(const Network& network, const CostSpec& spec)
    : network_(network), spec_(spec), model_(compute_model(network.topology().device, spec)) {}

double LayerCoster::free_share() const {
  if (spec_.rule.chunks == 1 || spec_.ep_size == 1 || !spec_.libraries.exchange) return 1;
  return 1 - 1.0 * spec_.libraries.exchange->sms / network_.topology().device.multiprocessors;
}

LayerCoster::Computed LayerCoster::compute(const Placement& placement, const LayerTraffic& traffic,
                                           double tokens, bool with_padding, bool even,
                                           double share) const {
  const DeviceRows mean = mean_rows(traffic, with_padding);
  const double mean_experts = 1.0 * spec_.shape.experts / spec_.ep_size;
  const double even_rows = mean.computed / mean_experts;
  const Estimate route = model_->router(tokens / spec_.expert_tensor);
  const Estimate shared = model_->shared(tokens);
  const double chunks = spec_.rule.chunks;
  Computed out;
  double longest = -1;
  const auto add = [&](DeviceRows rows, double active, std::span<const double> by_expert) {
    const Estimate permute = spec_.has_fused_exchange()
                                 ? Estimate()
                                 : model_->permute((tokens + rows.out) / spec_.expert_tensor);
    const ExpertTimes times =
        model_->experts({rows.in, rows.computed, active, by_expert, even_rows}, share);
    const Durations::Compute& own = out.devices.emplace_back(
        route.value, permute.value, times.permute, times.experts.value, shared.value);
    if (own.total(spec_.rule.chunks) <= longest) return;
    longest = own.total(spec_.rule.chunks);
    out.longest[ErrorSource::experts] = {chunks * (own.experts + 2 * own.expert_permute),
                                         times.experts.spread};
    out.longest[ErrorSource::dense] = route + 2 * permute + shared;
  };

  std::vector<double> by_expert;
  if (even) {
    // Under an even load no expert would be idle.
    const double experts = std::ceil(mean_experts);
    by_expert.assign(static_cast<std::size_t>(experts), mean.computed / experts);
    add(mean, mean_experts, by_expert);
    out.devices.resize(traffic.devices.size(), out.devices.front());
    return out;
  }
  for (std::int32_t d = 0; d < std::ssize(traffic.devices); ++d) {
    const DeviceRows rows = rows_of(traffic.devices[d], with_padding);
    split_among_experts(traffic, placement, DeviceId{d}, rows.computed, with_padding, by_expert);
    const auto active = std::ranges::count_if(by_expert, [](double own) { return own > 0; });
    add(rows, static_cast<double>(active), by_expert);
  }
  return out;
}

Durations::Extras LayerCoster::extras(std::int32_t layer, const Placement& placement,
                                      const std::vector<DegradedLink>& degraded) {
  Known& known = known_[degraded.empty() ? 0 : 1];
  if (known.degraded != degraded) known = {degraded, {}, {}};
  const Collectives collectives(network_, spec_.libraries.collectives, degraded);
  if (!known.common) {
    Durations::Extras& common = known.common.emplace();
    if (spec_.balance_scope > 1) {
      common.balance = collectives.small_all_reduce(spec_.balance_scope,
                                                    kCountBytes * spec_.shape.router_outputs());
    }
    const bool knows_sizes = spec_.exchange.format == DispatchFormat::padded ||
                             (spec_.has_fused_exchange() && !spec_.pooled);
    if (!knows_sizes && spec_.ep_size > 1) {
      const auto counts = static_cast<double>(divide_up(spec_.shape.experts, spec_.ep_size));
      std::vector<double> once = collectives.small_all_to_all(spec_.ep_size, kCountBytes * counts);
      // Demand goes to the expert's device and grants come back; both ends then know the sizes.
      for (double& seconds : once) seconds *= spec_.pooled ? 2 : 1;
      (spec_.pooled ? common.demand : common.sizes) = std::move(once);
    }
    if (spec_.backward) {
      common.gradient_all_reduce =
          collectives.all_reduce(4.0 * spec_.shape.d_model * spec_.shape.router_outputs() +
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
  std::vector<HopTraffic> relayed = traffic.relayed_hops(network_);
  const double tokens = spec_.tokens_in(pass.layer);
  Durations so_far;
  const auto set_compute = [&](bool with_padding, bool even, double share) {
    Computed found = compute(placement, traffic, tokens, with_padding, even, share);
    so_far.compute = std::move(found.devices);
    cost.budget = found.longest;
  };
  ExchangePattern pattern;
  const auto set_network = [&](bool with_padding, std::span<const DegradedLink> degraded) {
    Transit found = transit_of(network_, spec_, traffic, relayed, with_padding, degraded);
    so_far.transit = std::move(found.seconds);
    cost.critical.link = found.busiest;
    pattern = std::move(found.pattern);
  };

  set_compute(false, true, 1);
  keep(Part::ideal, so_far);

  set_compute(false, false, 1);
  keep(Part::imbalance, so_far);

  if (free_share() < 1) set_compute(false, false, free_share());
  set_network(false, {});
  so_far.extras = extras(pass.layer, placement, {});
  keep(Part::network, so_far);

  if (padded) {
    set_compute(true, false, free_share());
    set_network(true, {});
    keep(Part::padding, so_far);
  }

  const std::vector<double> slowdowns = compute_slowdowns(
      spec_.seed, spec_.rule.random_delay, spec_.stragglers, spec_.exchange.devices, pass);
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
    set_network(true, degraded);
    so_far.extras = extras(pass.layer, placement, degraded);
  }
  if (!slowdowns.empty() || !degraded.empty()) keep(Part::stragglers, so_far);

  cost.budget[ErrorSource::exchange] =
      pattern.estimate(network_.topology(), spec_.libraries.exchange);
  cost.budget[ErrorSource::collectives] = so_far.extras.gradient_all_reduce;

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
