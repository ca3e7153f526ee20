#include <algorithm>
#include <deque>

#include "core/interrupt.h"
#include "layer/coordinator.h"
#include "layer/router.h"
#include "run/modes.h"
#include "sources/batches.h"
#include "sources/sources.h"

namespace switchyard {
namespace {

/// Routes, admits and plans a rank's devices in waves, so that memory does not grow with them.
class PlanMode final : public Stepper {
 public:
  PlanMode(const Experiment& experiment, const ExecutionContext& exec,
           std::vector<Placement> placements)
      : exec_(exec),
        spec_(experiment.layer_spec()),
        batches_a_step_(experiment.settings.batches_a_step()),
        placements_(std::move(placements)),
        source_(make_source(experiment, exec)),
        batches_(experiment, exec),
        coordinator_(spec_, exec.threads, experiment.settings.placement.ep_size),
        balance_(spec_.shape.router_outputs()),
        scratch_(exec.backend),
        tokens_(exec.backend),
        weight_(exec.backend) {
    while (source_ && !coordinator_.needs_peers(padded(), placements_[0]) &&
           std::ssize(workers_) < exec.threads.count()) {
      workers_.emplace_back(Coordinator(spec_, kernels::Threads(1), placements_[0].ep_size()),
                            Routed());
    }
    if (source_) return;
    exec.backend.upload(std::vector(spec_.shape.d_model, 1.0F).data(),
                        weight_.shape(1, spec_.shape.d_model, kernels::Dtype::fp32));
    for (std::int32_t layer = 0; layer < std::ssize(placements_); ++layer) {
      routers_.emplace_back(exec, spec_, layer, scratch_);
    }
  }

  void run(std::int64_t step, Recorder& recorder) override {
    for (std::int32_t micro_batch = 0; micro_batch < batches_a_step_; ++micro_batch) {
      // To a source, each batch is a step.
      const std::int64_t batch = step * batches_a_step_ + micro_batch;
      if (source_) source_->prepare(batch, placements_);
      for (std::int32_t layer = 0; layer < std::ssize(placements_); ++layer) {
        recorder.begin_layer({step, layer, micro_batch});
        balance_.clear();
        run_layer({batch, layer}, recorder);
        const BalanceSums* given =
            source_ ? source_->settle({batch, layer}, exec_.transport) : nullptr;
        if (!source_) {
          balance_.parts_loss =
              routers_[layer].parts().settle({batch, layer}, exec_.transport, exec_.threads);
          routers_[layer].end_step();
        }
        recorder.end_layer(placements_[layer], given != nullptr ? *given : balance_);
      }
      recorder.end_batch();
    }
  }

  void move_experts(const std::vector<Placement>& placements) override { placements_ = placements; }

 private:
  [[nodiscard]] bool padded() const { return source_ && source_->pads(); }

  /// Where no device depends on another, a thread takes each from routing to recording in one go.
  void run_each_alone(Pass pass, Recorder& recorder) {
    exec_.threads.for_each(exec_.devices().count, [&](std::int64_t i, int worker) {
      check_interrupt();
      auto& [coordinator, routed] = workers_[worker];
      routed.device = exec_.devices()[i];
      route_with(*source_, spec_, kernels::Threads(1), pass, {&routed, 1});
      coordinator.admit(pass, placements_[pass.layer], alone_, Hosting(spec_.devices(), 1), false,
                        {&routed, 1});
      coordinator.plan(placements_[pass.layer], alone_, {&routed, 1});
      recorder.add(routed, worker);
    });
  }

  void run_layer(Pass pass, Recorder& recorder) {
    if (!workers_.empty()) return run_each_alone(pass, recorder);
    const DeviceRange own = exec_.devices();
    std::int32_t first = index(own.first);
    std::int32_t end = own.end();
    std::int32_t wave = wave_devices(spec_, exec_.threads.count());
    if (coordinator_.needs_peers(padded(), placements_[pass.layer])) {
      // The groups that reach into other ranks go first, all ranks together. The rest are this
      // rank's alone, and go in waves of whole groups.
      const std::int32_t group = placements_[pass.layer].ep_size();
      first = std::min(end, static_cast<std::int32_t>(divide_up(first, group)) * group);
      end = std::max(first, end / group * group);
      wave = std::max(1, wave / group) * group;
      run_wave(pass, {{own.first, first - index(own.first)}, {DeviceId{end}, own.end() - end}},
               exec_.transport, recorder);
    }
    for (; first < end; first += wave) {
      run_wave(pass, {{DeviceId{first}, std::min(wave, end - first)}}, alone_, recorder);
    }
  }

  void run_wave(Pass pass, std::initializer_list<DeviceRange> ranges, Transport& transport,
                Recorder& recorder) {
    check_interrupt();
    std::size_t count = 0;
    for (const DeviceRange& range : ranges) {
      wave_.resize(std::max(wave_.size(), count + range.count));
      for (std::int32_t i = 0; i < range.count; ++i) wave_[count++].device = range[i];
    }
    const std::span devices = std::span(wave_).first(count);
    route(pass, devices);
    coordinator_.admit(pass, placements_[pass.layer], transport,
                       Hosting(spec_.devices(), transport.ranks()), padded(), devices);
    coordinator_.plan(placements_[pass.layer], transport, devices);
    recorder.add(devices);
  }

  void route(Pass pass, std::span<Routed> devices) {
    if (devices.empty()) return;
    if (source_) return route_with(*source_, spec_, exec_.threads, pass, devices);
    const kernels::Matrix x =
        tokens_.shape(std::ssize(devices) * spec_.tokens, spec_.shape.d_model, spec_.dtype);
    batches_.fill_input(pass.step, devices, x);
    exec_.backend.rms_norm(x, {weight_.view()}, x);
    Router& router = routers_[pass.layer];
    const Text text = router.reads_documents() ? batches_.text(pass.step, devices) : Text();
    router.route(pass, x, text.gate_context(), placements_[pass.layer], devices);
    router.count_loads(devices, balance_);
  }

  const ExecutionContext& exec_;
  LayerSpec spec_;
  std::int32_t batches_a_step_;
  std::vector<Placement> placements_;
  std::unique_ptr<Source> source_;
  Batches batches_;
  Coordinator coordinator_;
  std::vector<std::pair<Coordinator, Routed>> workers_;  ///< one a thread, for `run_each_alone`
  Transport alone_;
  std::vector<Routed> wave_;
  BalanceSums balance_;
  RouterScratch scratch_;
  kernels::Tensor tokens_, weight_;
  std::deque<Router> routers_;
};

}  // namespace

std::int32_t wave_devices(const LayerSpec& spec, std::int32_t threads) {
  // Enough work to be worth starting the threads for, and little enough to stay in cache.
  const std::int32_t work = spec.tokens * spec.gate.top_k + spec.shape.experts / 8 + 16;
  return threads * std::max(2, 65536 / work);
}

std::unique_ptr<Stepper> plan_mode(const Experiment& experiment, const ExecutionContext& exec,
                                   const std::vector<Placement>& placements) {
  return std::make_unique<PlanMode>(experiment, exec, placements);
}

}  // namespace switchyard
