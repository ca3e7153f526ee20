#include "cost/full_model.h"

#include <algorithm>
#include <utility>

#include "cost/collectives.h"
#include "cost/compute_model.h"

namespace switchyard {
namespace {

/// Attention, dense layers and the output projection, for one micro-batch.
struct OutsideMoe {
  double forward_seconds = 0;
  ErrorBudget forward;
};

OutsideMoe outside_moe(const Architecture& model, const CostSpec& spec, const ComputeModel& times,
                       double length) {
  OutsideMoe sum;
  const auto add = [&](const Estimate& dense, const Estimate& attention = {}) {
    sum.forward_seconds += dense.value + attention.value;
    sum.forward[ErrorSource::dense] += dense;
    sum.forward[ErrorSource::attention] += attention;
  };
  add(times.output(spec.tokens_on(Side::decoder), model.vocabulary));
  for (const Block& block : model.blocks) {
    const double tokens = spec.tokens_on(block.side);
    for (const AttentionShape& shape : block.attention) {
      const double keys = shape.cross ? spec.tokens_on(Side::encoder) : tokens;
      const AttentionTimes own = times.attention(shape, tokens, keys, length * keys / spec.tokens);
      add(own.projections, own.core);
    }
    if (!block.feed_forward.is_moe()) add(times.dense(tokens, block.feed_forward.d_ff));
  }
  return sum;
}

double state_bytes(const JobLayout& layout, const CostSpec& spec) {
  return (spec.precision == Precision::fp32 ? 0 : 4) +  // master weights
         (layout.optimizer == Optimizer::adam ? 8 : 0);
}

}  // namespace

FullModelStep mean_step(std::span<const FullModelStep> steps) {
  FullModelStep mean = steps.back();
  for (const auto figure : {&FullModelStep::step_seconds, &FullModelStep::all_to_all_seconds,
                            &FullModelStep::tokens, &FullModelStep::activations}) {
    double sum = 0;
    for (const FullModelStep& step : steps) sum += step.*figure;
    mean.*figure = sum / static_cast<double>(steps.size());
  }
  mean.budget = {};
  for (const FullModelStep& step : steps) mean.budget += step.budget;
  mean.budget = mean.budget.scaled_to(mean.step_seconds);
  return mean;
}

double expert_bytes(const JobLayout& layout, const CostSpec& spec) {
  const double share =
      layout.zero_stage == ZeroStage::none ? 1 : 1.0 * spec.ep_size / spec.exchange.devices;
  return spec.shape.network_weights() *
         (weight_bytes(spec.precision) + (spec.backward ? share * state_bytes(layout, spec) : 0));
}

FullModel::FullModel(const Architecture& model, const JobLayout& layout, const CostSpec& spec,
                     const Network& network, std::int32_t sequence_length)
    : layout_(layout),
      spec_(spec),
      parameters_(count_parameters(model)),
      activations_(count_activations(model, spec.decoder_length)),
      moe_layers_(model.moe_layers()),
      logits_(spec.tokens_on(Side::decoder) * model.vocabulary) {
  const auto times = compute_model(network.topology().device, spec);
  const OutsideMoe outside = outside_moe(model, spec, *times, sequence_length);
  forward_seconds_ = outside.forward_seconds;
  forward_ = outside.forward;
  if (!spec.backward) return;
  // A step is three times these, so what attention's backward pass takes beyond that is added.
  Estimate& attention = forward_[ErrorSource::attention];
  const double more = (times->attention_backward() - 2) / 3 * attention.value;
  forward_seconds_ += more;
  attention.value += more;
  for (Estimate& part : forward_.parts) part = part.widened(kBackwardSpread);
  all_reduce_ =
      Collectives(network, spec.libraries.collectives)
          .all_reduce(parameters_.outside_moe / layout.pipeline_stages * spec.activation_bytes());
}

FullModelStep FullModel::step(const MeanLayer& layer) const {
  const double stages = layout_.pipeline_stages;
  const double micro_batches = layout_.micro_batches;
  const double own_layers = moe_layers_ / stages;
  FullModelStep out{parameters_.total()};

  // A stage has a turn for each micro-batch, and waits one for each other stage.
  const double turn = own_layers * layer.seconds +
                      (spec_.backward ? 3 : 1) * layer.slowdown * forward_seconds_ / stages;
  out.step_seconds = (micro_batches + stages - 1) * turn +
                     own_layers * (layer.moving_seconds + layer.all_reduce_seconds) +
                     all_reduce_.value;
  ErrorBudget pass = own_layers * layer.budget;
  const Estimate gradients = std::exchange(pass[ErrorSource::collectives], {}) + all_reduce_;
  pass += (spec_.backward ? 3 : 1) * layer.slowdown / stages * forward_;
  out.budget = (micro_batches + stages - 1) * pass;
  out.budget[ErrorSource::collectives] = gradients;
  out.budget = out.budget.scaled_to(out.step_seconds);
  out.all_to_all_seconds = micro_batches * own_layers * layer.all_to_all_seconds;
  out.tokens = micro_batches * layer.real_tokens;

  const double held = parameters_.with_experts(layer.experts) / stages;
  const double sharded =
      parameters_.with_experts(layer.experts * spec_.ep_size) / spec_.exchange.devices / stages;
  out.weights = held * weight_bytes(spec_.precision);
  out.gradients =
      (layout_.zero_stage == ZeroStage::gradients ? sharded : held) * spec_.activation_bytes();
  out.optimizer =
      (layout_.zero_stage == ZeroStage::none ? held : sharded) * state_bytes(layout_, spec_);

  const double saved = spec_.tokens * (activations_.outside_moe + activations_.beside_experts) +
                       layer.routed_tokens * activations_.routed_token;
  const double in_flight = std::min(micro_batches, stages);
  out.activations =
      saved * spec_.activation_bytes() * in_flight / stages + (stages == 1 ? 4 * logits_ : 0);
  return out;
}

}  // namespace switchyard
