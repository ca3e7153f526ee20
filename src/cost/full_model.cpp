#include "cost/full_model.h"

#include <algorithm>

#include "cost/collectives.h"
#include "cost/roofline.h"

namespace switchyard {
namespace {

/// One attention layer, forward, over sequences of `length` keys.
double attention_seconds(const FullModel& model, const CostSpec& spec, const Roofline& roofline,
                         double queries, double keys, double length) {
  const auto weights = static_cast<double>(model.attention_weights);
  const double rows = (queries + keys) / 2;  // half of the weights are for each
  // Scores and values are two GEMMs over the sequence; their matrix never reaches memory.
  return roofline.gemms(rows, weights, weights, 2.0 * spec.d_model + 4.0 * model.attention_width) +
         roofline.seconds(4 * queries * length * model.attention_width,
                          4 * rows * model.attention_width * spec.activation_bytes(),
                          spec.precision == Precision::fp32 ? Precision::fp32 : Precision::bf16);
}

/// Attention, dense layers and the output projection, forward, for one batch.
double other_seconds(const FullModel& model, const CostSpec& spec, const Roofline& roofline,
                     double length) {
  const DecoderPart& decoder = spec.decoder;
  const double all = spec.tokens;
  const double own = all * decoder.length;
  const auto attend = [&](double queries, double keys) {
    return attention_seconds(model, spec, roofline, queries, keys, length * (keys / all));
  };
  const auto dense = [&](double rows) { return roofline.feed_forward(rows, 1, model.dense_d_ff); };
  const double output = 1.0 * spec.d_model * model.vocabulary;
  return model.attention_layers *
             ((1 - 2 * decoder.attention_share) * attend(all, all) +
              decoder.attention_share * (attend(own, own) + attend(own, all))) +
         model.dense_layers *
             ((1 - decoder.dense_share) * dense(all) + decoder.dense_share * dense(own)) +
         roofline.gemms(own, output, output, model.vocabulary);
}

/// What one token leaves for the backward pass, in all layers: the inputs of every norm and
/// GEMM.
double saved_elements(const FullModel& model, const CostSpec& spec, double rows_a_token) {
  const DecoderPart& decoder = spec.decoder;
  const auto meets = [&](double share) { return 1 - share * (1 - decoder.length); };
  const double d = spec.d_model;
  const double hidden = 1.0 * spec.matrices * spec.d_ff;
  // Cross-attention has the encoder's tokens as keys.
  return model.attention_layers *
             (2 * d * meets(2 * decoder.attention_share) +
              4.0 * model.attention_width * meets(1.5 * decoder.attention_share)) +
         model.dense_layers * meets(decoder.dense_share) *
             (2 * d + 1.0 * spec.matrices * model.dense_d_ff) +
         model.moe_layers * (meets(decoder.moe_share) * (2 * d + spec.shared_experts * hidden) +
                             rows_a_token * (2 * d + hidden));
}

double state_bytes(const FullModel& model, const CostSpec& spec) {
  return (spec.precision == Precision::fp32 ? 0 : 4) +  // master weights
         (model.optimizer == Optimizer::adam ? 8 : 0);
}

}  // namespace

double expert_bytes(const FullModel& model, const CostSpec& spec) {
  const double share =
      model.zero_stage == ZeroStage::none ? 1 : 1.0 * spec.ep_size / spec.exchange.devices;
  return spec.expert_weights() * (static_cast<double>(size_of(spec.precision)) +
                                  (spec.backward ? share * state_bytes(model, spec) : 0));
}

Projection project(const FullModel& model, const CostSpec& spec, const Network& network,
                   const MeanLayer& layer, std::int32_t sequence_length) {
  const double d = spec.d_model;
  const double stages = model.pipeline_stages;
  const double devices = network.devices();
  const double outside_moe = model.attention_layers * static_cast<double>(model.attention_weights) +
                             model.dense_layers * (spec.matrices * d * model.dense_d_ff) +
                             (model.tied_embeddings ? 1 : 2) * d * model.vocabulary;
  const double everywhere =
      outside_moe +
      model.moe_layers * (d * spec.experts + spec.shared_experts * spec.expert_weights());

  Projection out;
  out.parameters = everywhere + model.moe_layers * (spec.experts * spec.expert_weights());
  out.devices = devices * stages;

  const Roofline roofline(network.topology(), spec);
  const double batch =
      model.moe_layers * layer.seconds + (spec.backward ? 3 : 1) * layer.slowdown *
                                             other_seconds(model, spec, roofline, sequence_length);
  out.step_seconds =
      ((model.micro_batches + stages - 1) * batch + model.moe_layers * layer.moving_seconds) /
      stages;
  if (spec.backward) {
    out.step_seconds +=
        model.moe_layers * layer.all_reduce_seconds / stages +
        Collectives(network, {}).all_reduce(outside_moe / stages * spec.activation_bytes());
  }
  out.tokens_per_second = layer.real_tokens * model.micro_batches / out.step_seconds;
  out.all_to_all_share =
      layer.all_to_all_seconds * model.moe_layers / stages * model.micro_batches / out.step_seconds;

  const double own_experts = model.moe_layers * (layer.experts * spec.expert_weights());
  const double held = (everywhere + own_experts) / stages;
  const double sharded = (everywhere + own_experts * spec.ep_size) / devices / stages;
  out.weights = held * static_cast<double>(size_of(spec.precision));
  out.gradients =
      (model.zero_stage == ZeroStage::gradients ? sharded : held) * spec.activation_bytes();
  out.optimizer = (model.zero_stage == ZeroStage::none ? held : sharded) * state_bytes(model, spec);
  const double in_flight = std::min(model.micro_batches, model.pipeline_stages);
  out.activations =
      spec.tokens * (saved_elements(model, spec, layer.rows / spec.tokens) *
                         spec.activation_bytes() * in_flight / stages +
                     (stages == 1 ? 4.0 * model.vocabulary * spec.decoder.length : 0));
  return out;
}

}  // namespace switchyard
