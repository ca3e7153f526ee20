#include "cost/full_model.h"

#include <algorithm>

#include "cost/collectives.h"
#include "cost/roofline.h"

namespace switchyard {
namespace {

/// One attention layer, forward, over sequences of `length` keys.
double attention_seconds(const AttentionShape& shape, const CostSpec& spec,
                         const Roofline& roofline, double queries, double keys, double length) {
  const double weights = shape.gemm_weights();
  const double rows = (queries + keys) / 2;  // half of the weights are for each
  const double read = shape.window > 0 ? std::min<double>(length, shape.window) : length;
  // Scores and values are two GEMMs over the sequence; their matrix never reaches memory.
  return roofline.gemms(rows, weights, weights, 2.0 * shape.d_model + 4 * shape.width()) +
         roofline.seconds(
             4 * queries * read * shape.width() + 2 * queries * length * shape.index_width,
             4 * rows * shape.width() * spec.activation_bytes(),
             spec.precision == Precision::fp32 ? Precision::fp32 : Precision::bf16);
}

/// Attention, dense layers and the output projection, forward, for one micro-batch.
double outside_moe_seconds(const Architecture& model, const CostSpec& spec,
                           const Roofline& roofline, double length) {
  const double output = 1.0 * model.d_model * model.vocabulary;
  double seconds = roofline.gemms(spec.tokens_on(Side::decoder), output, output, model.vocabulary);
  for (const Block& block : model.blocks) {
    const double tokens = spec.tokens_on(block.side);
    for (const AttentionShape& shape : block.attention) {
      const double keys = shape.cross ? spec.tokens_on(Side::encoder) : tokens;
      seconds +=
          attention_seconds(shape, spec, roofline, tokens, keys, length * keys / spec.tokens);
    }
    if (!block.feed_forward.is_moe()) seconds += roofline.dense(tokens, block.feed_forward.d_ff);
  }
  return seconds;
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
  return mean;
}

double expert_bytes(const JobLayout& layout, const CostSpec& spec) {
  const double share =
      layout.zero_stage == ZeroStage::none ? 1 : 1.0 * spec.ep_size / spec.exchange.devices;
  return spec.shape.network_weights() * (static_cast<double>(size_of(spec.precision)) +
                                         (spec.backward ? share * state_bytes(layout, spec) : 0));
}

FullModel::FullModel(const Architecture& model, const JobLayout& layout, const CostSpec& spec,
                     const Network& network, std::int32_t sequence_length)
    : layout_(layout),
      spec_(spec),
      parameters_(count_parameters(model)),
      activations_(count_activations(model, spec.decoder_length)),
      moe_layers_(model.moe_layers()),
      logits_(spec.tokens_on(Side::decoder) * model.vocabulary),
      forward_seconds_(
          outside_moe_seconds(model, spec, Roofline(network.topology(), spec), sequence_length)) {
  if (!spec.backward) return;
  all_reduce_seconds_ =
      Collectives(network, {})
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
                     all_reduce_seconds_;
  out.all_to_all_seconds = micro_batches * own_layers * layer.all_to_all_seconds;
  out.tokens = micro_batches * layer.real_tokens;

  const double held = parameters_.with_experts(layer.experts) / stages;
  const double sharded =
      parameters_.with_experts(layer.experts * spec_.ep_size) / spec_.exchange.devices / stages;
  out.weights = held * static_cast<double>(size_of(spec_.precision));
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
