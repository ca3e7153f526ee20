#include "sources/scheduled_source.h"

#include <map>

#include "config/job_sizes.h"
#include "core/interrupt.h"
#include "sources/document_scheduler.h"

namespace switchyard {
namespace {

class ScheduledSource final : public Source {
 public:
  ScheduledSource(std::unique_ptr<Source> plain, const Experiment& experiment,
                  const ExecutionContext& exec)
      : plain_(std::move(plain)),
        s_(experiment.settings),
        exec_(exec),
        scheduler_(s_, experiment.topology.node_size()) {}

  void prepare(std::int64_t step, std::span<const Placement> placements) override {
    plain_->prepare(step, placements);
    for (std::int32_t layer = 0; layer < std::ssize(placements); ++layer) {
      check_interrupt();
      exec_.threads.for_each(exec_.devices().count, [&](std::int64_t i, int /*worker*/) {
        const DeviceId device = exec_.devices()[i];
        scheduler_.observe(device, at_home({step, layer}, device), placements[layer]);
      });
    }
    arrangement_ = scheduler_.arrange(exec_.transport);
  }

  void route(Pass pass, DeviceId device, Assignments& out) const override {
    const std::int64_t length = s_.batch.sequence_length;
    const std::vector<Arrangement::Home>& homes = arrangement_.by_device[index(device)];
    std::map<DeviceId, std::vector<std::int64_t>> by_home;
    for (std::int64_t i = 0; i < std::ssize(homes); ++i) by_home[homes[i].device].push_back(i);
    for (const auto& [from, sequences] : by_home) {
      const Assignments theirs = at_home(pass, from);
      if (from == by_home.begin()->first) out.reset(out.tokens, theirs.width, theirs.spares);
      for (const std::int64_t i : sequences)
        out.copy(theirs, homes[i].place * length, length, i * length);
    }
    for (std::int64_t token = std::ssize(homes) * length; token < out.tokens; ++token)
      out.pad(token);
  }

  [[nodiscard]] bool pads() const override { return s_.batch.imbalance > 0 || plain_->pads(); }

 private:
  [[nodiscard]] Assignments at_home(Pass pass, DeviceId device) const {
    Assignments asked;
    asked.reset(tokens_read(s_), s_.routing.gate.top_k);
    plain_->route(pass, device, asked);
    return asked;
  }

  std::unique_ptr<Source> plain_;
  const Settings& s_;
  const ExecutionContext& exec_;
  DocumentScheduler scheduler_;
  Arrangement arrangement_;
};

}  // namespace

std::unique_ptr<Source> scheduled_source(std::unique_ptr<Source> plain,
                                         const Experiment& experiment,
                                         const ExecutionContext& exec) {
  return std::make_unique<ScheduledSource>(std::move(plain), experiment, exec);
}

}  // namespace switchyard
