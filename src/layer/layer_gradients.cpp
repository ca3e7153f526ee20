// A layer's backward pass, and the weights whose gradients it finds.

#include "layer/layer.h"
#include "layer/zero_experts.h"

namespace switchyard {

using kernels::Matrix;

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

void Layer::backward(Matrix x, Matrix grad, Meter& meter) {
  const bool overlaps = exec_.pacing.overlaps();
  const Matrix grad_normed = work_.result.shape_like(x);
  for (const Phase phase : kBackwardOrder) {
    switch (phase) {
      case Phase::backward_combine:
        if (latent_) meter.enter(Phase::backward_shared);
        work_.dispatcher.set_out({&layout_, &meter, phase, Phase::backward_dispatch},
                                 latent_ ? latent_->widen_backward(grad) : grad);
        // After the chunks, which are needed sooner, and which a GPU sends first.
        if (overlaps) work_.gradients.advance(meter);
        if (shared_ && overlaps) backward_shared(grad, meter);
        break;
      case Phase::backward_experts: backward_experts(meter); break;
      case Phase::backward_dispatch:
        work_.dispatcher.bring_back(latent_ ? work_.latent.view() : grad_normed);
        if (!latent_) break;
        meter.enter(Phase::backward_shared);
        latent_->narrow_backward(saved_.normed.view(), grad_normed);
        break;
      case Phase::backward_shared:
        if (shared_ && !overlaps) backward_shared(grad, meter);
        if (shared_) add_shared_gradient(grad_normed, meter);
        break;
      case Phase::backward_route:
        meter.enter(phase);
        backward_choices(grad, grad_normed, meter);
        norm_.backward(x, grad_normed, grad, work_);
        break;
      default: break;
    }
  }
  for_each_set(
      [&](Weights, WeightSet& set) { work_.gradients.add(set.gradient(), &meter.current()); });
  meter.stop();
}

void Layer::backward_experts(Meter& meter) {
  const Matrix in = saved_.expert_rows.view();
  const Matrix grad_out = work_.expert_rows.shape_like(in);
  const bool whole = exec_.pacing.chunks == 1;
  const Matrix grad_in = whole ? grad_out : work_.grad_inputs.shape_like(in);
  const Matrix hidden = experts_.shape_hidden(work_.hidden, in);
  const kernels::Span<float> grad_weights = row_values();
  for (std::int32_t chunk = 0; chunk < exec_.pacing.chunks; ++chunk) {
    const RowRange rows = layout_.rows_of(chunk);
    const ExpertBatch batch = expert_batch(chunk);
    const Matrix pre = rows.of(saved_.pre.view());
    const auto grad_weight = rows.of(grad_weights);
    work_.dispatcher.receive(chunk, grad_out);
    meter.enter(Phase::backward_experts);
    experts_.backward_hidden(batch, pre, rows.of(hidden), rows.of(grad_out), grad_weight);
    if (whole) experts_.out().sum_gradient(hidden, grad_out, batch.bounds);
    if (whole && !defers_gradient()) experts_.in().sum_gradient(batch.rows, pre, batch.bounds);
    experts_.in().multiply_transposed(pre, rows.of(grad_in), batch.bounds);
    if (spec_.gate.weight_on == WeightOn::input) {
      exec_.backend.dot_rows(rows.of(grad_in), rows.of(in), grad_weight);
      exec_.backend.scale_rows(rows.of(grad_in), rows.of(layout_.weights), rows.of(grad_in));
    }
    meter.current().weight_passes += experts_.in().active();
    work_.dispatcher.send_back(chunk, grad_in);
  }
  if (!whole) {
    meter.enter(Phase::backward_experts);
    sum_expert_gradients(grad_out);
  }
  meter.current().weight_passes += std::ssize(experts_.in().gradient().pieces());
}

void Layer::sum_expert_gradients(Matrix grad_rows) {
  const auto unchunked = [&](Matrix rows, kernels::Tensor& memory) {
    exec_.backend.gather_rows(rows, layout_.unchunked, memory.shape_like(rows));
    return memory.view();
  };
  auto& [token_wide, hidden_wide] = work_.unchunked;
  const bool weighs_input = spec_.gate.weight_on == WeightOn::input;
  const Matrix in = (weighs_input ? saved_.weighted_rows : saved_.expert_rows).view();
  experts_.in().sum_gradient(unchunked(in, token_wide), unchunked(saved_.pre.view(), hidden_wide),
                             layout_.bounds);
  experts_.out().sum_gradient(unchunked(work_.hidden.view(), hidden_wide),
                              unchunked(grad_rows, token_wide), layout_.bounds);
}

void Layer::backward_shared(Matrix grad, Meter& meter) {
  meter.enter(Phase::backward_shared);
  const Matrix through_shared = shared_rows().shape_like(grad);
  exec_.backend.copy(grad, through_shared);
  std::vector<float>& grad_weight = work_.grad_weight;
  if (shared_gate_) grad_weight.resize(grad.rows);
  shared_->backward({saved_.normed.view(), work_.token_bounds, saved_.shared_weight},
                    saved_.shared_pre.view(), work_.hidden, through_shared,
                    std::span(grad_weight).first(shared_gate_ ? grad.rows : 0));
}

void Layer::add_shared_gradient(Matrix grad_normed, Meter& meter) {
  meter.enter(Phase::backward_shared);
  exec_.backend.add(grad_normed, shared_rows().view(), grad_normed);
  if (shared_gate_)
    shared_gate_->backward(saved_.normed.view(), saved_.shared_weight, work_.grad_weight,
                           grad_normed, work_);
}

void Layer::backward_choices(Matrix grad, Matrix grad_normed, Meter& meter) {
  work_.grad_weight.resize(saved_.weight.size());
  if (router_) return_row_values(work_.grad_weight, &meter);
  if (defers_gradient()) {
    const ExpertBatch batch = expert_batch(0);
    meter.enter(Phase::backward_experts);
    experts_.in().sum_gradient(batch.rows, saved_.pre.view(), batch.bounds);
    meter.enter(Phase::backward_route);
  }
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

}  // namespace switchyard
