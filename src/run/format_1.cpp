#include "run/format_1.h"

#include "run/placer.h"
#include "store/series.h"
#include "topology/file.h"

namespace switchyard {

std::vector<FullModelStep> estimate_full_model(const Result& result) {
  const Settings s = settings_of(result);
  std::vector<StepTotals> steps(result.steps_done());
  if (steps.empty()) return {};

  const auto add = [&](const char* dataset, double StepTotals::* sum) {
    const std::vector<double> values = finished(result, dataset);
    for (std::size_t i = 0; i < values.size(); ++i)
      steps[i * steps.size() / values.size()].*sum +=
          sum == &StepTotals::slots && std::isnan(values[i]) ? 0 : values[i];
  };
  add("routing/tokens", &StepTotals::tokens);
  add("routing/busiest_load", &StepTotals::busiest_load);
  add("routing/slots", &StepTotals::slots);  // NaN where a layer has none
  add("modelled/step_seconds", &StepTotals::seconds);
  add("modelled/all_to_all_seconds", &StepTotals::all_to_all_seconds);
  add("modelled/slowdown", &StepTotals::slowdown);

  const std::vector<std::string> phases = result.labels("modelled/phase");
  std::int64_t pass = 0;
  for_each_pass(result, "modelled/mean_seconds", [&](std::span<const double> seconds) {
    StepTotals& step = steps.at(pass++ / s.model.layers);
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      if (phases.at(i) == info(Phase::gradient_all_reduce).name)
        step.all_reduce_seconds += seconds[i];
      if (phases.at(i) == info(Phase::move_experts).name) step.moving_seconds += seconds[i];
    }
  });

  const Topology topology = parse_topology(result.required("topology"), result.name());
  const FullModel model =
      full_model_of(s, cost_spec(s, topology),
                    Network(topology, {s.devices, 0, static_cast<std::uint64_t>(s.seed)}));
  const std::int32_t devices = s.placement.policy == Policy::file ? s.devices : s.placement.ep_size;
  std::vector<FullModelStep> figures;
  double fullest = 0;
  for (std::int64_t step = 0; step < std::ssize(steps); ++step) {
    if (step == 0 || (s.placement.every > 0 && step % s.placement.every == 0)) {
      fullest = 0;
      for (const SlotTable& table : stored_tables(result, step, devices))
        fullest += fullest_device(table);
    }
    steps[step].fullest_device = fullest;
    figures.push_back(model.step(mean_layer(s, steps[step])));
  }
  return figures;
}

}  // namespace switchyard
