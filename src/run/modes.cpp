#include "run/modes.h"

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

ProfilingPass profile_routing(const Experiment& experiment, const ExecutionContext& exec,
                              const std::vector<Placement>& placements, Profile::Detail detail,
                              std::int64_t first_step, std::int64_t steps) {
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
