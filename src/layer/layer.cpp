#include "layer/layer.h"

#include <cmath>

#include "layer/noise.h"
#include "layer/zero_experts.h"

namespace switchyard {

using kernels::Dtype;
using kernels::Matrix;

Layer::Layer(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t number,
             const Placement& placement, Source* source, Saved& saved, Workspace& workspace)
    : exec_(exec),
      spec_(spec),
      placement_(placement),
      source_(source),
      saved_(saved),
      work_(workspace),
      norm_(exec, spec, number, "gain"),
      router_(source != nullptr ? nullptr
                                : std::make_unique<Router>(exec, spec, number, workspace.router)),
      hosted_(placement, exec.hosting, exec.transport.rank()),
      layout_(hops_for(spec.exchange, workspace.group.transport.ranks()), exec.pacing.chunks,
              hosted_.leaves()),
      on_host_(workspace.group, spec, placement, hosted_, workspace.layout, layout_),
      on_gpu_(LayoutOnGpu::if_possible(workspace.group, spec, placement, layout_)),
      experts_(exec, spec, number, expert_parameters(spec), hosted_) {
  if (spec.shape.shared_experts > 0) {
    shared_ =
        std::make_unique<Experts>(exec, spec, number, shared_parameters(spec), Hosted(exec, spec));
    if (spec.shape.shared_gate) shared_gate_ = std::make_unique<SharedGate>(exec, spec, number);
  }
  if (spec.shape.latent > 0)
    latent_ = std::make_unique<LatentProjections>(exec, spec, number, workspace);
}

void Layer::forward(Pass pass, Matrix x, const GateContext& context, Matrix out, Meter& meter) {
  const bool padded = source_ != nullptr ? source_->pads() : !context.real.empty();
  const bool overlaps = exec_.pacing.overlaps();
  const Matrix normed = saved_.normed.shape_like(x);
  const Matrix result = work_.result.shape_like(x);
  const ExecutionContext& group = work_.group;
  const Capacity* const plain = work_.coordinator.plain_capacity(padded, placement_);
  gpu_planned_ = on_gpu_ && plain != nullptr && (!router_ || router_->parts().empty());
  exec_.transport.begin_layer();
  for (const Phase phase : kForwardOrder) {
    switch (phase) {
      case Phase::route:
        meter.enter(phase);
        norm_.forward(x, normed);
        route(pass, normed, context);
        if (!gpu_planned_) count_loads(pass, context);
        break;
      case Phase::admit:
        if (gpu_planned_) break;
        meter.enter(phase);
        admit(pass, padded);
        break;
      case Phase::plan:
        meter.enter(phase);
        if (gpu_planned_) {
          on_gpu_->lay_out(*plain, saved_.devices);
          break;
        }
        work_.coordinator.plan(placement_, group.transport, saved_.devices);
        on_host_.lay_out(saved_.devices, saved_.weight);
        break;
      case Phase::dispatch:
        dispatch(normed, meter);
        if (shared_ && overlaps) apply_shared(padded, meter);
        break;
      case Phase::experts:
        draw_expert_dropout(pass, context.training, meter);
        apply_experts(meter);
        break;
      case Phase::combine: combine(result, meter); break;
      case Phase::shared:
        if (!shared_) break;
        if (!overlaps) apply_shared(padded, meter);
        meter.enter(phase);
        exec_.backend.add(result, shared_rows().view(), result);
        meter.enter(Phase::permute);  // for the residual
        break;
      default: break;  // the small exchanges, which here are parts of the phases above
    }
  }
  exec_.backend.add(x, result, out);
  if (gpu_planned_) {
    // The record and the router's gradient need the host's loads and plan. The GPU is busy
    // meanwhile.
    meter.enter(Phase::admit);
    count_loads(pass, context);
    admit(pass, padded);
    work_.coordinator.plan(placement_, group.transport, saved_.devices);
    on_gpu_->check(pass, saved_.devices);
  }
  meter.stop();
}

void Layer::dispatch(Matrix normed, Meter& meter) {
  if (latent_) meter.enter(Phase::shared);
  const Matrix tokens = latent_ ? latent_->narrow(normed) : normed;
  work_.dispatcher.set_out({&layout_, &meter, Phase::dispatch, Phase::combine}, tokens);
  saved_.expert_rows.shape(layout_.rows(), tokens.columns, tokens.dtype);
}

void Layer::combine(Matrix out, Meter& meter) {
  work_.dispatcher.bring_back(latent_ ? latent_->combined() : out);
  if (latent_) {
    meter.enter(Phase::shared);
    latent_->widen(out);
    meter.enter(Phase::permute);
  }
  if (spec_.shape.zero_experts > 0) add_zero_experts(exec_.backend, saved_, work_, out);
}

void Layer::route(Pass pass, Matrix normed, const GateContext& context) {
  saved_.balance.clear();
  if (!router_) {
    route_with(*source_, spec_, exec_.threads, pass, saved_.devices);
    if (const BalanceSums* sums = source_->settle(pass, exec_.transport)) saved_.balance = *sums;
    return;
  }
  router_->route(pass, normed, context, placement_, saved_.devices);
}

void Layer::count_loads(Pass pass, const GateContext& context) {
  if (!router_) return;
  router_->count_loads(saved_.devices, saved_.balance);
  if (context.stand_in == nullptr)
    saved_.balance.parts_loss = router_->parts().settle(pass, exec_.transport, exec_.threads);
}

void Layer::admit(Pass pass, bool padded) {
  work_.coordinator.admit(pass, placement_, work_.group.transport, work_.group.hosting, padded,
                          saved_.devices);
  std::vector<std::int64_t>& first = saved_.first_choice;
  for (std::size_t i = 0; i < saved_.devices.size(); ++i)
    first[i + 1] = first[i] + saved_.devices[i].kept.size();
  saved_.weight.resize(narrow<std::int32_t>(first.back()));
  exec_.threads.for_each(std::ssize(saved_.devices), [&](std::int64_t i, int /*worker*/) {
    weigh(saved_.devices[i].kept, spec_.gate.weighting, std::span(saved_.weight).subspan(first[i]));
  });
}

kernels::Span<float> Layer::row_values() {
  if (gpu_planned_) return on_gpu_->row_values();
  refit(work_.row_values, layout_.rows());
  return work_.row_values;
}

void Layer::return_row_values(std::span<float> by_assignment, Meter* meter) {
  if (gpu_planned_) return on_gpu_->from_experts(by_assignment, meter);
  on_host_.from_experts(work_.row_values, by_assignment);
}

void Layer::draw_expert_dropout(Pass pass, bool training, Meter& meter) {
  if (!spec_.learning || spec_.learning->expert_dropout == 0) return;
  meter.enter(Phase::experts);
  const Matrix factors =
      saved_.dropout.shape(training ? layout_.rows() : 0, spec_.shape.d_ff, Dtype::fp32);
  draw_dropout(exec_, spec_, pass, spec_.learning->expert_dropout, on_host_.origins(), factors);
}

ExpertBatch Layer::expert_batch(std::int32_t chunk) const {
  const RowRange rows = layout_.rows_of(chunk);
  const Matrix dropout = saved_.dropout.view().rows > 0 ? rows.of(saved_.dropout.view()) : Matrix();
  if (spec_.gate.weight_on == WeightOn::input)
    return {rows.of(saved_.weighted_rows.view()), layout_.bounds_of(chunk), {}, dropout};
  return {rows.of(saved_.expert_rows.view()), layout_.bounds_of(chunk), rows.of(layout_.weights),
          dropout};
}

void Layer::apply_experts(Meter& meter) {
  const Matrix in = saved_.expert_rows.view();
  const Matrix out = work_.expert_rows.shape_like(in);
  const Matrix pre = experts_.shape_pre(saved_.pre, in);
  const bool weighs_input = spec_.gate.weight_on == WeightOn::input;
  if (weighs_input) saved_.weighted_rows.shape_like(in);
  for (std::int32_t chunk = 0; chunk < exec_.pacing.chunks; ++chunk) {
    const RowRange rows = layout_.rows_of(chunk);
    work_.dispatcher.receive(chunk, in);
    meter.enter(Phase::experts);
    const ExpertBatch batch = expert_batch(chunk);
    if (weighs_input) exec_.backend.scale_rows(rows.of(in), rows.of(layout_.weights), batch.rows);
    experts_.forward(batch, rows.of(pre), work_.hidden, rows.of(out));
    meter.current().weight_passes += experts_.in().active();
    if (const Seconds delay = exec_.handicap.delay / exec_.pacing.chunks; delay.count() > 0) {
      exec_.backend.finish();  // or a GPU would work through the sleep
      kernels::idle_until(Clock::now() + std::chrono::ceil<Clock::duration>(delay));
    }
    work_.dispatcher.send_back(chunk, out);
  }
  meter.current().rows += out.rows;
}

void Layer::apply_shared(bool padded, Meter& meter) {
  meter.enter(Phase::shared);
  const Matrix normed = saved_.normed.view();
  saved_.shared_weight.resize(padded || shared_gate_ ? normed.rows : 0);
  for (std::int32_t row = 0; row < std::ssize(saved_.shared_weight); ++row) {
    saved_.shared_weight[row] = saved_.devices[row / spec_.tokens].asked.real[row % spec_.tokens];
  }
  if (shared_gate_) shared_gate_->forward(normed, saved_.shared_weight);
  shared_->forward({normed, work_.token_bounds, saved_.shared_weight}, saved_.shared_pre,
                   work_.hidden, shared_rows().shape_like(normed));
}

std::vector<float> Layer::output_norms() {
  const Matrix answers = work_.expert_rows.view();
  exec_.backend.dot_rows(answers, answers, row_values());
  std::vector<float> by_assignment(saved_.weight.size());
  return_row_values(by_assignment, nullptr);
  for (float& square : by_assignment) square = std::sqrt(square);
  return by_assignment;
}

}  // namespace switchyard
