#include "analysis/cost_summary.h"

#include <fmt/core.h>

#include <map>

#include "analysis/series.h"
#include "core/error.h"
#include "run/placer.h"

namespace switchyard {
namespace {

/// A share of the step that decides the basis of the whole.
constexpr double kNotable = 0.1;

/// Means a step along a dataset's last axis.
std::vector<Named> named_means(const Result& result, const std::string& dataset,
                               const std::string& axis) {
  std::vector<Named> means;
  for (const std::string& name : result.labels(axis)) means.push_back({name});
  for_each_pass(result, dataset, [&](std::span<const double> seconds) {
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      means.at(i).value += seconds[i] / static_cast<double>(result.steps_done());
    }
  });
  return means;
}

/// The key with the most seconds, and the share of the passes that have it.
template <class KeyOf>
auto heaviest(const std::vector<double>& seconds, const KeyOf& key_of) {
  struct Sum {
    double seconds = 0, passes = 0;
  };
  std::map<decltype(key_of(0)), Sum> sums;
  for (std::size_t pass = 0; pass < seconds.size(); ++pass) {
    Sum& sum = sums[key_of(pass)];
    sum.seconds += seconds[pass];
    ++sum.passes;
  }
  const auto best =
      std::ranges::max_element(sums, {}, [](const auto& s) { return s.second.seconds; });
  return std::pair(best->first, best->second.passes / static_cast<double>(seconds.size()));
}

void read_critical(const Result& result, const Topology& topology, std::size_t layers,
                   Modelled& out) {
  const auto whole = [](double x) { return static_cast<std::int32_t>(x); };
  const std::vector<double> devices = finished(result, "modelled/critical_device");
  std::vector<double> seconds = finished(result, "modelled/critical_device_seconds");
  std::tie(out.critical_device, out.critical_device_share) =
      heaviest(seconds, [&](std::size_t pass) { return whole(devices.at(pass)); });

  for (std::size_t pass = 0; pass < seconds.size(); ++pass) {
    if (devices[pass] != out.critical_device) seconds[pass] = 0;
  }
  const std::vector<double> experts = finished(result, "modelled/critical_expert");
  std::tie(out.critical_layer, out.critical_expert) =
      heaviest(seconds, [&](std::size_t pass) {
        return std::pair(static_cast<std::int32_t>(pass % layers), whole(experts.at(pass)));
      }).first;

  const std::vector<double> links = finished(result, "modelled/critical_link");
  const auto [link, share] =
      heaviest(finished(result, "modelled/critical_link_seconds"), [&](std::size_t pass) {
        return LinkName{whole(links.at(3 * pass)), whole(links.at(3 * pass + 1)),
                        whole(links.at(3 * pass + 2))};
      });
  out.critical_link = describe(topology, link);
  out.critical_link_share = share;
}

/// The most experts on a device at the last step, as a mean over the layers.
double experts_on_a_device(const Result& result, const Settings& s) {
  const bool from_file = s.placement.policy == Policy::file;
  double sum = 0;
  for (const SlotTable& table : stored_tables(result, result.steps_done() - 1,
                                              from_file ? s.devices : s.placement.ep_size)) {
    std::int64_t most = 0;
    for (std::int32_t device = 0; device < table.devices; ++device)
      most = std::max(most, table.slots() - std::ranges::count(table.on(device), ExpertId::none));
    sum += static_cast<double>(most);
  }
  return sum / s.model.layers;
}

MeanLayer mean_layer(const Result& result, const Summary& summary, const Modelled& modelled) {
  const Settings& s = summary.settings;
  const auto of_a_layer = [&](std::string_view name) {
    const auto phase = std::ranges::find(modelled.phase_seconds, name, &Named::name);
    return phase == modelled.phase_seconds.end() ? 0 : phase->value / s.model.layers;
  };
  MeanLayer layer;
  layer.all_reduce_seconds = of_a_layer("gradient_sum");
  layer.moving_seconds = of_a_layer("move_experts");
  const double batches = s.batches_a_step();
  layer.seconds =
      (modelled.step_seconds / s.model.layers - layer.all_reduce_seconds - layer.moving_seconds) /
      batches;
  layer.all_to_all_seconds = mean(finished(result, "modelled/all_to_all_seconds")) / batches;
  layer.slowdown = mean(finished(result, "modelled/slowdown"));
  layer.real_tokens = s.corrupts_spans() ? 1.0 * s.devices * s.batch.tokens_per_device
                                         : mean(finished(result, "routing/tokens")) / batches;
  layer.experts = experts_on_a_device(result, s);
  layer.rows = mean(finished(result, "routing/busiest_load")) / batches;
  if (s.exchange.format == DispatchFormat::padded) {
    // Replicas share their expert's slots, so only a device's even share of experts counts.
    layer.rows = summary.slots * s.capacity.token_groups(s.batch.tokens_per_device) *
                 s.placement.ep_size *
                 (s.placement.policy == Policy::file || s.optimizes()
                      ? 1.0 * s.model.experts / s.placement.ep_size
                      : layer.experts);
  }
  return layer;
}

}  // namespace

Modelled read_modelled(const Result& result, const Topology& topology, const Summary& summary) {
  const Settings& s = summary.settings;
  Modelled out;
  out.step_seconds = mean(finished(result, "modelled/step_seconds"));
  out.part_seconds = named_means(result, "modelled/part_seconds", "modelled/part");
  out.phase_seconds = named_means(result, "modelled/mean_seconds", "modelled/phase");
  read_critical(result, topology, s.model.layers, out);

  std::vector<double> tier_bytes(summary.tier_bytes.size());
  std::ranges::transform(summary.tier_bytes, tier_bytes.begin(), &Named::value);
  out.basis =
      basis_of(topology, s.placement.ep_size,
               total(tier_bytes) / s.devices / s.cost.chunks / s.batches_a_step(), tier_bytes);
  const MeanLayer layer = mean_layer(result, summary, out);
  if (const double share = layer.all_reduce_seconds * s.model.layers / out.step_seconds;
      topology.calibration && share > kNotable) {
    const std::string sum = fmt::format(
        "{:.0f}% of the step is the gradient all-reduce, which was never measured", 100 * share);
    out.basis = {"extrapolated", out.basis.kind == "calibrated"
                                     ? "the all-to-alls are calibrated, but " + sum
                                     : out.basis.reason + "; " + sum};
  }

  const Network network(topology, {s.devices, 0, static_cast<std::uint64_t>(s.seed)});
  out.slice = network.slice();
  out.whole = project(s.whole, cost_spec(s, topology), network, layer, s.batch.sequence_length);
  out.topology_devices = topology.devices();
  out.device_memory = topology.memory.value;
  return out;
}

}  // namespace switchyard
