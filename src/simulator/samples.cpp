#include "simulator/samples.h"

#include <algorithm>

#include "core/error.h"

namespace switchyard {
namespace {

void set_exchanges(const CostSpec& spec, const Durations& durations, Pieces& pieces) {
  const std::int32_t devices = spec.exchange.devices;
  for (const Direction direction : {Direction::out, Direction::back}) {
    std::vector<double>& sum =
        pieces[static_cast<int>(direction == Direction::out ? Piece::out : Piece::back)];
    sum.assign(devices, 0);
    for (const auto& hop : durations.transit)
      std::ranges::transform(sum, hop[static_cast<int>(direction)], sum.begin(), std::plus());
  }
  std::vector<double>& counts = pieces[static_cast<int>(Piece::counts)];
  counts.assign(devices, 0);
  const auto add = [&](const std::vector<double>& by_block, std::int32_t block) {
    for (std::int32_t d = 0; d < devices && !by_block.empty(); ++d)
      counts[d] += by_block[d / block];
  };
  add(durations.extras.balance, spec.balance_scope);
  add(durations.extras.demand, spec.ep_size);
  add(durations.extras.sizes, spec.ep_size);
}

}  // namespace

double fullest_device(const SlotTable& table) {
  std::int64_t most = 0;
  for (std::int32_t device = 0; device < table.devices; ++device)
    most = std::max(most, table.slots() - std::ranges::count(table.on(device), ExpertId::none));
  return static_cast<double>(most);
}

LayerSample::LayerSample(const CostSpec& spec, const LayerCost& cost, const LayerTraffic& traffic,
                         const Placement& placement)
    : expert_spread(cost.budget[ErrorSource::experts].spread),
      exchange_spread(cost.budget[ErrorSource::exchange].spread),
      experts(fullest_device(placement.table())),
      moving(cost.moving) {
  const bool padded = spec.exchange.format == DispatchFormat::padded;
  const auto& played = cost.parts[static_cast<int>(padded ? Part::padding : Part::network)];
  if (!played) fail("a layer was not costed with its exchanges; this is a fault in switchyard");
  const Durations& durations = *played;
  const auto add = [&](Piece piece, double amount) {
    healthy[static_cast<int>(piece)].push_back(amount);
  };
  for (std::size_t d = 0; d < traffic.devices.size(); ++d) {
    const Durations::Compute& own = durations.compute[d];
    const std::int64_t rows = padded ? traffic.devices[d].rows_in : traffic.devices[d].load;
    add(Piece::source_permute, own.source_permute);
    add(Piece::experts, own.experts);
    add(Piece::expert_permute, own.expert_permute);
    add(Piece::rows, static_cast<double>(rows));
    add(Piece::arrived, static_cast<double>(std::min(traffic.devices[d].rows_in, rows)));
  }
  set_exchanges(spec, durations, healthy);
  if (placement.has_replicas()) replica_all_reduce = durations.extras.gradient_all_reduce.value;
  if (const auto& slowed = cost.parts[static_cast<int>(Part::stragglers)];
      slowed && slowed->transit != durations.transit) {
    slow_links = healthy;
    set_exchanges(spec, *slowed, slow_links);
  }
}

std::size_t RoutingSamples::place_for(std::int32_t layer, std::int32_t moe_layers,
                                      std::int32_t micro_batch) const {
  // Each run of `batches` micro-batches uses every sample once. Each further run, and each further
  // layer that shares the samples, starts at another place in them.
  const auto run = static_cast<std::uint64_t>(micro_batch / batches());
  const std::uint64_t turn =
      (run + (layers < moe_layers ? 1 : 0)) * (layer + 1) * (layer + run + 1);
  const std::uint64_t start = turn * 0x9E3779B97F4A7C15 >> 40;
  return (start + micro_batch) % batches() * layers + layer_for(layer, moe_layers);
}

std::vector<Pieces> RoutingSamples::in_lanes(std::int32_t lane_devices, bool slow_links) const {
  std::vector<Pieces> lanes(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    const bool slow = slow_links && !all[i].slow_links.front().empty();
    const Pieces& pieces = slow ? all[i].slow_links : all[i].healthy;
    for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
      for (std::span left(pieces[piece]); !left.empty();) {
        const auto lane = left.first(std::min<std::size_t>(lane_devices, left.size()));
        lanes[i][piece].push_back(std::ranges::max(lane));
        left = left.subspan(lane.size());
      }
    }
  }
  return lanes;
}

}  // namespace switchyard
