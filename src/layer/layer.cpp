#include "layer/layer.h"

#include <cmath>
#include <thread>

#include "layer/noise.h"

namespace switchyard {

using kernels::Dtype;
using kernels::Matrix;

Layer::Layer(const ExecutionContext& exec, const LayerSpec& spec, std::int32_t number,
             const Placement& placement, const Source* source, Saved& saved, Workspace& workspace)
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
      dispatcher_(exec, spec, placement, hosted_, workspace.dispatch),
      experts_(exec, spec, number, expert_parameters(spec), hosted_) {
  if (spec.shape.shared_experts > 0) {
    shared_ =
        std::make_unique<Experts>(exec, spec, number, shared_parameters(spec), Hosted(exec, spec));
    if (spec.shape.shared_gate) shared_gate_ = std::make_unique<SharedGate>(exec, spec, number);
  }
}

void Layer::forward(Pass pass, Matrix x, const GateContext& context, Matrix out, Meter& meter) {
  const bool padded = source_ != nullptr ? source_->pads() : !context.real.empty();
  const Matrix normed = saved_.normed.shape_like(x);
  for (const Phase phase : kForwardOrder) {
    switch (phase) {
      case Phase::route:
        meter.enter(phase);
        norm_.forward(x, normed);
        route(pass, normed, context);
        break;
      case Phase::admit:
        meter.enter(phase);
        work_.coordinator.admit(pass, placement_, exec_.transport, padded, saved_.devices);
        weigh_choices();
        break;
      case Phase::plan:
        meter.enter(phase);
        work_.coordinator.plan(placement_, saved_.devices);
        dispatcher_.lay_out(saved_.devices, saved_.weight);
        break;
      case Phase::dispatch: dispatch(normed, meter); break;
      case Phase::experts:
        meter.enter(phase);
        draw_expert_dropout(pass, context.training);
        apply_experts(work_.expert_rows.shape_like(saved_.expert_rows.view()), meter.current());
        break;
      case Phase::combine:
        dispatcher_.from_experts(work_.expert_rows.view(), work_.result.shape_like(x),
                                 {meter, phase});
        break;
      case Phase::shared:
        if (shared_) add_shared(padded, work_.result.view(), meter);
        break;
      default: break;  // the small exchanges, which here are parts of the phases above
    }
  }
  exec_.backend.add(x, work_.result.view(), out);
  meter.stop();
}

void Layer::backward(Matrix x, Matrix grad, Meter& meter) {
  const Matrix grad_rows = work_.expert_rows.shape_like(saved_.expert_rows.view());
  const Matrix grad_normed = work_.result.shape_like(x);
  for (const Phase phase : kBackwardOrder) {
    switch (phase) {
      case Phase::backward_combine: dispatcher_.to_experts(grad, grad_rows, {meter, phase}); break;
      case Phase::backward_experts:
        meter.enter(phase);
        backward_experts(grad_rows, meter.current());
        break;
      case Phase::backward_dispatch:
        dispatcher_.from_experts(grad_rows, grad_normed, {meter, phase});
        break;
      case Phase::backward_shared:
        if (shared_) backward_shared(grad, grad_normed, meter);
        break;
      case Phase::backward_route:
        meter.enter(phase);
        if (router_) backward_router(grad_normed);
        norm_.backward(x, grad_normed, grad, work_);
        break;
      default: break;
    }
  }

  meter.enter(Phase::gradient_all_reduce);
  for_each_set([&](Weights, WeightSet& set) {
    meter.current().gradient_bytes += set.gradient().finish(work_.hidden);
  });
  meter.stop();
}

void Layer::dispatch(Matrix normed, Meter& meter) {
  const Matrix rows = saved_.expert_rows.shape(dispatcher_.rows(), normed.columns, normed.dtype);
  const std::int64_t sent_before = meter.current().bytes;
  dispatcher_.to_experts(normed, rows, {meter, Phase::dispatch});
  meter.current().dispatch_bytes += meter.current().bytes - sent_before;
}

void Layer::route(Pass pass, Matrix normed, const GateContext& context) {
  saved_.balance.clear();
  if (router_) return router_->route(pass, normed, context, saved_.devices, saved_.balance);
  route_with(*source_, spec_, exec_.threads, pass, saved_.devices);
  if (const BalanceSums* sums = source_->balance(pass.layer)) saved_.balance = *sums;
}

void Layer::weigh_choices() {
  exec_.threads.for_each(std::ssize(saved_.devices), [&](std::int64_t i, int /*worker*/) {
    const Assignments& kept = saved_.devices[i].kept;
    weigh(kept, spec_.gate.weighting, std::span(saved_.weight).subspan(i * kept.size()));
  });
}

void Layer::draw_expert_dropout(Pass pass, bool training) {
  if (!spec_.learning || spec_.learning->expert_dropout == 0) return;
  const Matrix factors =
      saved_.dropout.shape(training ? dispatcher_.rows() : 0, spec_.shape.d_ff, Dtype::fp32);
  draw_dropout(exec_, spec_, pass, spec_.learning->expert_dropout, dispatcher_.origins(), factors);
}

ExpertBatch Layer::expert_batch() const {
  if (spec_.gate.weight_on == WeightOn::input) {
    return {saved_.weighted_rows.view(), dispatcher_.bounds(), {}, saved_.dropout.view()};
  }
  return {saved_.expert_rows.view(), dispatcher_.bounds(), dispatcher_.weights(),
          saved_.dropout.view()};
}

void Layer::apply_experts(Matrix out, LayerMeasurement& measured) {
  if (spec_.gate.weight_on == WeightOn::input) {
    exec_.backend.scale_rows(saved_.expert_rows.view(), dispatcher_.weights(),
                             saved_.weighted_rows.shape_like(out));
  }
  experts_.forward(expert_batch(), saved_.pre, work_.hidden, out);
  if (exec_.delay.count() > 0) {
    exec_.backend.finish();  // or a GPU would work through the sleep
    std::this_thread::sleep_for(exec_.delay);
  }
  measured.rows += out.rows;
  measured.weight_passes += experts_.in().active();
}

void Layer::add_shared(bool padded, Matrix output, Meter& meter) {
  meter.enter(Phase::shared);
  saved_.shared_weight.resize(padded || shared_gate_ ? output.rows : 0);
  for (std::int32_t row = 0; row < std::ssize(saved_.shared_weight); ++row) {
    saved_.shared_weight[row] =
        saved_.devices[row / spec_.tokens].asked.is_real(row % spec_.tokens) ? 1 : 0;
  }
  if (shared_gate_) shared_gate_->forward(saved_.normed.view(), saved_.shared_weight);
  const Matrix shared = work_.tokens.shape_like(output);
  shared_->forward({saved_.normed.view(), work_.token_bounds, saved_.shared_weight},
                   saved_.shared_pre, work_.hidden, shared);
  exec_.backend.add(output, shared, output);
  meter.enter(Phase::permute);  // for the residual
}

void Layer::backward_experts(Matrix grad_rows, LayerMeasurement& measured) {
  std::vector<float>& grad_weight = work_.grad_row_weight;
  refit(grad_weight, grad_rows.rows);
  experts_.backward(expert_batch(), saved_.pre.view(), work_.hidden, grad_rows, grad_weight);
  if (spec_.gate.weight_on == WeightOn::input) {
    exec_.backend.dot_rows(grad_rows, saved_.expert_rows.view(), grad_weight);
    exec_.backend.scale_rows(grad_rows, dispatcher_.weights(), grad_rows);
  }
  measured.weight_passes += experts_.in().active() + std::ssize(experts_.in().gradient().pieces());
}

void Layer::backward_shared(Matrix grad, Matrix grad_normed, Meter& meter) {
  meter.enter(Phase::backward_shared);
  const Matrix through_shared = work_.tokens.shape_like(grad);
  exec_.backend.copy(grad, through_shared);
  std::vector<float>& grad_weight = work_.grad_weight;
  if (shared_gate_) grad_weight.resize(grad.rows);
  shared_->backward({saved_.normed.view(), work_.token_bounds, saved_.shared_weight},
                    saved_.shared_pre.view(), work_.hidden, through_shared,
                    std::span(grad_weight).first(shared_gate_ ? grad.rows : 0));
  exec_.backend.add(grad_normed, through_shared, grad_normed);
  if (shared_gate_)
    shared_gate_->backward(saved_.normed.view(), saved_.shared_weight, grad_weight, grad_normed,
                           work_);
}

void Layer::backward_router(Matrix grad_normed) {
  work_.grad_weight.resize(saved_.weight.size());
  work_.grad_score.resize(saved_.weight.size());
  work_.chosen.resize(saved_.weight.size());
  dispatcher_.from_experts(work_.grad_row_weight, work_.grad_weight);
  exec_.threads.for_each(std::ssize(saved_.devices), [&](std::int64_t i, int /*worker*/) {
    const Assignments& kept = saved_.devices[i].kept;
    const std::int64_t first = i * kept.size();
    weigh_backward(kept, spec_.gate.weighting, std::span(work_.grad_weight).subspan(first),
                   std::span(work_.grad_score).subspan(first));
    std::ranges::transform(kept.expert, &work_.chosen[first], index<ExpertId>);
  });
  // A lone weight is a constant. Its gradient would be rounding error, which Adafactor makes into
  // full steps: the router's weights then grow without end, and carry that error into the model.
  if ((spec_.shape.experts == 1 && spec_.gate.score == kernels::Score::softmax) ||
      (spec_.gate.top_k == 1 && spec_.gate.weighting.normalize != Normalize::none &&
       spec_.gate.reroute_rounds == 0))
    std::ranges::fill(work_.grad_score, 0);
  const Matrix through_router = work_.tokens.shape_like(grad_normed);
  router_->backward(saved_.normed.view(), work_.chosen, work_.grad_score, through_router);
  exec_.backend.add(grad_normed, through_router, grad_normed);
}

template <class Visit>
void Layer::for_each_set(const Visit& visit) {
  visit(Weights::norm_weight, norm_.norm_weight());
  if (router_) visit(Weights::router, router_->weights());
  if (router_ && router_->noise_weights() != nullptr)
    visit(Weights::noise, *router_->noise_weights());
  visit(Weights::in, experts_.in());
  visit(Weights::out, experts_.out());
  if (shared_) {
    visit(Weights::shared_in, shared_->in());
    visit(Weights::shared_out, shared_->out());
  }
  if (shared_gate_) visit(Weights::shared_gate, shared_gate_->weights());
}

std::vector<WeightSet*> Layer::weights() {
  std::vector<WeightSet*> sets;
  for_each_set([&](Weights, WeightSet& set) { sets.push_back(&set); });
  return sets;
}

std::vector<Gradient> Layer::gradients() {
  std::vector<Gradient> totals;
  for_each_set([&](Weights which, WeightSet& set) {
    for (std::size_t i = 0; i < set.ids().size(); ++i) {
      if (const auto total = set.gradient().total(i))
        totals.push_back({which, set.ids()[i], *total});
    }
  });
  return totals;
}

std::vector<float> Layer::output_norms() {
  const Matrix answers = work_.expert_rows.view();
  std::vector<float> by_row(answers.rows);
  exec_.backend.dot_rows(answers, answers, by_row);
  for (float& square : by_row) square = std::sqrt(square);
  std::vector<float> by_assignment(saved_.weight.size());
  dispatcher_.from_experts(by_row, by_assignment);
  return by_assignment;
}

}  // namespace switchyard
