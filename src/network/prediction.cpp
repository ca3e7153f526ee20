#include "network/prediction.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/text.h"

namespace switchyard {
namespace {

/// Fills all but `size` and `tier_bytes`. Only the fluid model looks at the flows.
void time_exchange(const Network& network, std::span<const Flow> flows, std::span<const Load> loads,
                   double unit_bytes, Solver solver, Prediction& out) {
  const std::vector<double> busy = link_seconds(network, loads, unit_bytes);
  out.busiest = busiest_link(network, busy);
  if (out.busiest.seconds == 0) return;
  out.busiest_bytes = loads[std::ranges::max_element(busy) - busy.begin()].amount * unit_bytes;
  out.seconds = solver.model == NetworkModel::bottleneck
                    ? out.busiest.seconds + out.latency
                    : std::ranges::max(fluid_arrivals(network, flows, busy, solver.tolerance));
}

}  // namespace

Prediction predict(const Network& network, std::span<const Flow> flows, Solver solver) {
  if (solver.model == NetworkModel::fluid) check_fluid_flows(static_cast<double>(flows.size()));
  Prediction out;
  out.tier_bytes.resize(network.topology().tiers.size() + 1);
  for (const Flow& flow : flows) {
    out.tier_bytes[network.distance(flow.from, flow.to)] += static_cast<double>(flow.amount);
  }
  out.size = largest_buffer(flows, network.devices());
  const Laid laid(network, flows);
  out.latency = std::ranges::max(laid.latency);
  time_exchange(network, flows, laid.loads, 1, solver, out);
  return out;
}

Prediction predict_even(const Network& network, Bytes size, Solver solver) {
  const std::int32_t devices = network.devices();
  const double each = size.value / devices;
  std::vector<Flow> flows;
  if (solver.model == NetworkModel::fluid) {
    check_fluid_flows(static_cast<double>(devices) * devices);
    for (std::int32_t pair = 0; pair < devices * devices; ++pair) {
      flows.push_back({DeviceId{pair / devices}, DeviceId{pair % devices}, 1});
    }
  }

  Prediction out;
  out.size = size.value;
  double closer = 0;  // pairs within a unit of the tier before
  for (int distance = 0; distance <= std::ssize(network.topology().tiers); ++distance) {
    double pairs = 0;
    for (std::int32_t first = 0, end = 0; first < devices; first = end) {
      while (end < devices && network.distance(DeviceId{first}, DeviceId{end}) <= distance) ++end;
      pairs += static_cast<double>(end - first) * (end - first);
    }
    out.tier_bytes.push_back((pairs - std::exchange(closer, pairs)) * each);
  }
  std::vector<Count> counters(network.counters());
  for (const Crossings& crossings : network.count_even(counters.data())) {
    out.latency = std::max(out.latency, latency_of(network.topology().tiers, crossings));
  }
  time_exchange(network, flows, network.loads(counters), each, solver, out);
  return out;
}

namespace {

Basis evidence_for(const Topology& topology, std::int32_t ranks, double size,
                   std::size_t outermost) {
  if (!topology.calibration) {
    return {"data sheet", "the topology has not been fitted to measurements"};
  }
  const Calibration& fit = *topology.calibration;
  std::vector<std::string> beyond;
  // The runs on either side in rank count must both have such a size.
  std::int32_t below = 0;
  std::int32_t above = kMaxDevices + 1;
  for (const Calibration::Run& run : fit.runs) {
    if (run.ranks <= ranks) below = std::max(below, run.ranks);
    if (run.ranks >= ranks) above = std::min(above, run.ranks);
  }
  if (below == 0 || above > kMaxDevices) {
    beyond.push_back(fmt::format("it was fitted on {} {}, not {}",
                                 below == 0 ? "at least" : "up to",
                                 counted(below == 0 ? above : below, "rank"), with_commas(ranks)));
  }
  for (const std::int32_t neighbour : {below, above}) {
    double least = 1e300;
    double most = 0;
    for (const Calibration::Run& run : fit.runs) {
      if (run.ranks != neighbour) continue;
      least = std::min(least, run.least.value);
      most = std::max(most, run.most.value);
    }
    // nccl-tests rounds its sizes down a little.
    if (most == 0 || (size >= 0.99 * least && size <= 1.01 * most)) continue;
    beyond.push_back(fmt::format("at {} it was fitted on {} to {} a rank, not {}",
                                 counted(neighbour, "rank"), format_bytes(least),
                                 format_bytes(most), format_bytes(size)));
    break;
  }
  if (outermost > 0 && std::ranges::count(fit.tiers, topology.tiers[outermost - 1].name) == 0) {
    beyond.push_back(fmt::format("no measurement was limited by the tier {}",
                                 topology.tiers[outermost - 1].name));
  }
  if (!beyond.empty()) return {"extrapolated", joined(beyond, "; ")};
  return {"calibrated",
          fmt::format("fitted on even exchanges of such sizes, with a median error of {:.1f}%",
                      100 * fit.median_error)};
}

}  // namespace

Basis basis_of(const Topology& topology, std::int32_t ranks, double size,
               std::span<const double> tier_bytes) {
  std::size_t outermost = tier_bytes.size() - 1;
  while (outermost > 0 && tier_bytes[outermost] == 0) --outermost;
  Basis basis = evidence_for(topology, ranks, size, outermost);
  if (outermost > 1 && topology.tiers[outermost - 1].shape == Shape::full_mesh) {
    basis.reason += fmt::format(
        "; messages take the direct {} link, so with adaptive routing, which also "
        "takes detours, a few groups can be far faster",
        topology.tiers[outermost - 1].name);
  }
  return basis;
}

}  // namespace switchyard
