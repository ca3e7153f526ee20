#include "run/modes.h"

#include "config/job_sizes.h"
namespace switchyard {

std::unique_ptr<Stepper> make_stepper(const Experiment& experiment, const ExecutionContext& exec,
                                      const std::vector<Placement>& placements,
                                      const Checkpointing& checkpointing) {
  const Mode mode = experiment.settings.mode;
  return mode == Mode::plan      ? plan_mode(experiment, exec, placements)
         : mode == Mode::execute ? execute_mode(experiment, exec, placements)
         : mode == Mode::infer   ? infer_mode(experiment, exec, placements)
                                 : train_mode(experiment, exec, placements, checkpointing);
}

Experiment forced_even(const Experiment& experiment, std::int32_t width) {
  Experiment even = experiment;
  even.inputs.clear();
  Settings& s = even.settings;
  even.ragged_width = width == s.routing.gate.top_k ? 0 : width;
  s.mode = Mode::plan;
  s.model.layers = even_layers(s);
  s.routing.batches = 1;
  s.routing.source = SourceName::balanced;
  s.routing.gate.second_threshold = 0;
  s.routing.gate.reroute_rounds = 0;
  s.batch.scheduler = Scheduler::none;
  s.placement = {};
  s.placement.ep_size = experiment.settings.placement.ep_size;
  s.stragglers.clear();
  s.cost.random_delay = {};
  s.record = {};
  return even;
}

void add_even_routing(FullModel* model, const RoutingSamples& like, const Experiment& experiment,
                      const ExecutionContext& exec) {
  std::vector<std::int32_t> widths;
  if (model != nullptr) widths = model->even_routing().missing(like);
  broadcast_all(exec.transport, widths);
  for (const std::int32_t width : widths) {
    const Experiment twin = forced_even(experiment, width);
    Recorder recorder(twin, exec, nullptr);
    plan_mode(twin, exec, twin.placements())->run(0, recorder);
    if (model != nullptr) model->even_routing().add(width, recorder.samples());
  }
}

ProfilingPass profile_routing(const Experiment& whole_step, const ExecutionContext& exec,
                              const std::vector<Placement>& placements, Profile::Detail detail,
                              std::int64_t first_step, std::int64_t steps) {
  Experiment experiment = whole_step;
  experiment.settings.routing.batches = 0;  // one of each step
  const Settings& s = experiment.settings;
  // Only the layers' own routers need tensors.
  const auto stepper = s.has_routers() ? make_stepper(experiment, exec, placements, {})
                                       : plan_mode(experiment, exec, placements);
  ProfilingPass seen{
      std::vector(s.model.layers, Profile(s.placement.ep_size, s.model.experts, detail))};
  Recorder recorder(experiment, exec, nullptr);
  recorder.profile_into(seen.profiles);
  for (std::int64_t step = first_step; step < first_step + steps; ++step) {
    stepper->profile_routing(step, recorder);
    seen.modelled += 1 / static_cast<double>(steps) * recorder.totals().budget;
  }
  for (Profile& profile : seen.profiles) exec.transport.sum(profile.words());
  return seen;
}

}  // namespace switchyard
