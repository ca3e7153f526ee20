#include "layer/layer.h"

#include <cmath>
#include <thread>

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
      dispatcher_(exec, spec, placement, hosted_, workspace.dispatch),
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
        work_.coordinator.plan(placement_, exec_.transport, saved_.devices);
        dispatcher_.lay_out(saved_.devices, saved_.weight);
        break;
      case Phase::dispatch: dispatch(normed, meter); break;
      case Phase::experts:
        meter.enter(phase);
        draw_expert_dropout(pass, context.training);
        apply_experts(work_.expert_rows.shape_like(saved_.expert_rows.view()), meter.current());
        break;
      case Phase::combine: combine(work_.result.shape_like(x), meter); break;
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
      case Phase::backward_combine:
        if (latent_) meter.enter(Phase::backward_shared);
        dispatcher_.to_experts(latent_ ? latent_->widen_backward(grad) : grad, grad_rows,
                               {meter, phase});
        break;
      case Phase::backward_experts:
        meter.enter(phase);
        backward_experts(grad_rows, meter.current());
        break;
      case Phase::backward_dispatch:
        dispatcher_.from_experts(grad_rows, latent_ ? work_.latent.view() : grad_normed,
                                 {meter, phase});
        if (!latent_) break;
        meter.enter(Phase::backward_shared);
        latent_->narrow_backward(saved_.normed.view(), grad_normed);
        break;
      case Phase::backward_shared:
        if (shared_) backward_shared(grad, grad_normed, meter);
        break;
      case Phase::backward_route:
        meter.enter(phase);
        backward_choices(grad, grad_normed);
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
  if (latent_) meter.enter(Phase::shared);
  const Matrix tokens = latent_ ? latent_->narrow(normed) : normed;
  const Matrix rows = saved_.expert_rows.shape(dispatcher_.rows(), tokens.columns, tokens.dtype);
  const std::int64_t sent_before = meter.current().bytes;
  dispatcher_.to_experts(tokens, rows, {meter, Phase::dispatch});
  meter.current().dispatch_bytes += meter.current().bytes - sent_before;
}

void Layer::combine(Matrix out, Meter& meter) {
  dispatcher_.from_experts(work_.expert_rows.view(), latent_ ? latent_->combined() : out,
                           {meter, Phase::combine});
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
  router_->route(pass, normed, context, placement_, saved_.devices, saved_.balance);
  if (context.stand_in == nullptr)
    saved_.balance.parts_loss = router_->parts().settle(pass, exec_.transport, exec_.threads);
}

void Layer::weigh_choices() {
  std::vector<std::int64_t>& first = saved_.first_choice;
  for (std::size_t i = 0; i < saved_.devices.size(); ++i)
    first[i + 1] = first[i] + saved_.devices[i].kept.size();
  saved_.weight.resize(narrow<std::int32_t>(first.back()));
  exec_.threads.for_each(std::ssize(saved_.devices), [&](std::int64_t i, int /*worker*/) {
    weigh(saved_.devices[i].kept, spec_.gate.weighting, std::span(saved_.weight).subspan(first[i]));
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
    saved_.shared_weight[row] = saved_.devices[row / spec_.tokens].asked.real[row % spec_.tokens];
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

void Layer::backward_choices(Matrix grad, Matrix grad_normed) {
  work_.grad_weight.resize(saved_.weight.size());
  if (router_) dispatcher_.from_experts(work_.grad_row_weight, work_.grad_weight);
  if (spec_.shape.zero_experts > 0)
    zero_experts_backward(exec_.backend, saved_, work_, grad, grad_normed);
  if (router_) backward_router(grad_normed);
}

void Layer::backward_router(Matrix grad_normed) {
  std::int64_t width = 0;
  for (const Routed& routed : saved_.devices)
    width = std::max<std::int64_t>(width, routed.kept.width);
  work_.grad_score.assign(grad_normed.rows * width, 0);
  work_.chosen.assign(work_.grad_score.size(), -1);
  exec_.threads.for_each(std::ssize(saved_.devices), [&](std::int64_t d, int /*worker*/) {
    const Assignments& kept = saved_.devices[d].kept;
    const auto grad = std::span(work_.grad_weight).subspan(saved_.first_choice[d]);
    weigh_backward(kept, spec_.gate.weighting, grad, grad);
    // A lone weight is a constant. Its gradient would be rounding error, which Adafactor makes into
    // full steps: the router's weights then grow without end, and carry that error into the model.
    const bool constant =
        kept.constant_scores ||
        (spec_.shape.router_outputs() == 1 && spec_.gate.score == kernels::Score::softmax) ||
        (kept.width == 1 && spec_.gate.weighting.normalize != Normalize::none &&
         spec_.gate.reroute_rounds == 0);
    for (std::int64_t token = 0, i = 0; token < kept.tokens; ++token) {
      for (std::int64_t at = (d * kept.tokens + token) * width; i < (token + 1) * kept.width;
           ++i, ++at) {
        work_.chosen[at] = kept.column(i);
        if (!constant) work_.grad_score[at] = grad[i];
      }
    }
  });
  const Matrix through_router = work_.tokens.shape_like(grad_normed);
  router_->backward(saved_.normed.view(), work_.chosen, work_.grad_score, through_router);
  exec_.backend.add(grad_normed, through_router, grad_normed);
}

template <class Visit>
void Layer::for_each_set(const Visit& visit) {
  visit(Weights::norm_weight, norm_.norm_weight());
  if (router_) visit(Weights::router, router_->scorer().weights());
  if (router_ && router_->scorer().noise_weights() != nullptr)
    visit(Weights::noise, *router_->scorer().noise_weights());
  visit(Weights::in, experts_.in());
  visit(Weights::out, experts_.out());
  if (shared_) {
    visit(Weights::shared_in, shared_->in());
    visit(Weights::shared_out, shared_->out());
  }
  if (shared_gate_) visit(Weights::shared_gate, shared_gate_->weights());
  if (latent_) {
    visit(Weights::latent_down, latent_->down());
    visit(Weights::latent_up, latent_->up());
  }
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
