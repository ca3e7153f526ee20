#include "record/step_totals.h"

#include <fmt/core.h>

#include "store/series.h"

namespace switchyard {

double fullest_device(const SlotTable& table) {
  std::int64_t most = 0;
  for (std::int32_t device = 0; device < table.devices; ++device)
    most = std::max(most, table.slots() - std::ranges::count(table.on(device), ExpertId::none));
  return static_cast<double>(most);
}

MeanLayer mean_layer(const Settings& s, const StepTotals& step) {
  const double layers = s.model.layers;
  const double passes = layers * s.batches_a_step();
  MeanLayer layer{
      .seconds = (step.seconds - step.all_reduce_seconds - step.moving_seconds) / passes,
      .all_to_all_seconds = step.all_to_all_seconds / passes,
      .all_reduce_seconds = step.all_reduce_seconds / layers,
      .moving_seconds = step.moving_seconds / layers,
      .slowdown = step.slowdown / layers,
      .real_tokens =
          s.corrupts_spans() ? 1.0 * s.devices * s.batch.tokens_per_device : step.tokens / passes,
      .routed_tokens = step.busiest_load / passes,
      .experts = step.fullest_device / layers};
  if (s.exchange.format == DispatchFormat::padded) {
    // Replicas share their expert's slots, so only a device's even share of experts counts.
    const bool replicas = s.placement.policy == Policy::file || s.optimizes();
    layer.routed_tokens = step.slots / layers * s.capacity.token_groups(s.batch.tokens_per_device) *
                          (replicas ? s.model.experts : layer.experts * s.placement.ep_size);
  }
  return layer;
}

Basis basis_of_run(const Settings& s, const Topology& topology, std::span<const double> tier_bytes,
                   double all_reduce_share) {
  constexpr double kNotable = 0.1;
  const double size = total(tier_bytes) / s.devices / s.cost.chunks / s.batches_a_step();
  Basis basis = basis_of(topology, s.placement.ep_size, size, tier_bytes);
  if (!topology.calibration || !(all_reduce_share > kNotable)) return basis;
  const std::string unmeasured =
      fmt::format("{:.0f}% of the step is the gradient all-reduce, which was never measured",
                  100 * all_reduce_share);
  return {"extrapolated", basis.kind == "calibrated"
                              ? "the all-to-alls are calibrated, but " + unmeasured
                              : basis.reason + "; " + unmeasured};
}

}  // namespace switchyard
