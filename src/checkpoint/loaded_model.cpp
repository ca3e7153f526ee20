#include "checkpoint/loaded_model.h"

#include "placement/policies.h"

namespace switchyard {
namespace {

ModelSpec inference_spec(const SavedModel& saved, const LoadedModel::Use& use,
                         std::int32_t threads) {
  constexpr std::int64_t kRowsAThread = 1024;
  Settings s = saved.settings();
  s.mode = Mode::execute;
  s.execute.backward = false;
  s.capacity = {.factor = std::nullopt};
  s.exchange = {};
  s.batch.spans = use.spans.value_or(s.batch.spans);
  s.batch.target_length = 0;
  s.routing.gate = use.gate.value_or(s.routing.gate.after_training());
  s.routing.gate.second_threshold = 0;
  s.routing.noisy = s.routing.noisy && use.only_outline;
  s.execute.precision = use.precision.value_or(s.execute.precision);
  if (use.sequence_length > 0) s.batch.sequence_length = use.sequence_length;
  s.batch.tokens_per_device = std::max(use.tokens_per_device, s.batch.sequence_length);
  // All ranks must count the same devices.
  if (use.ranks != nullptr) threads = std::ranges::min(gather_all(*use.ranks, threads));
  s.devices =
      use.devices > 0
          ? use.devices
          : static_cast<std::int32_t>(divide_up(kRowsAThread * threads, s.batch.tokens_per_device));
  if (use.ranks != nullptr) s.devices *= use.ranks->ranks();
  ModelSpec spec = model_spec(s, layer_spec(s, 1), saved.file().vocabulary());
  if (use.target_length > 0) spec.target_length = use.target_length;
  spec.layer.site = use.site;
  spec.layer.gate.quantile_balancing = s.routing.gate.quantile_balancing;
  // An outline has no parts, and so keeps their states as they were saved.
  if (use.only_outline) spec.layer.gate.rule = kTopK;
  if (use.only_outline) spec.layer.learning.emplace();
  return saved.to_run(spec);
}

ModelSpec with_tokens(ModelSpec spec, std::int32_t tokens) {
  spec.layer.tokens = spec.sequence_length = tokens;
  return spec;
}

}  // namespace

LoadedModel::LoadedModel(const SavedModel& saved, kernels::Backend& backend,
                         kernels::Threads threads, const Use& use)
    : spec_(inference_spec(saved, use, threads.count())),
      exec_{backend, use.ranks != nullptr ? *use.ranks : alone_,
            threads, Hosting(spec_.layer.devices(), use.ranks != nullptr ? use.ranks->ranks() : 1),
            {},      use.ranks != nullptr ? *use.tensor_ranks : alone_},
      placements_(
          spec_.moe_layers(),
          Placement(place_spread(spec_.layer.shape.experts, spec_.layer.devices()),
                    spec_.layer.devices(), spec_.layer.devices(), spec_.layer.shape.experts)),
      model_(exec_, spec_, placements_) {
  use.only_outline ? saved.load_router_memories(model_) : saved.load_weights(model_);
  model_.domain_mask() = saved.domain_mask(use.domains);
}

LoadedModel::LoadedModel(const LoadedModel& other, std::int32_t tokens)
    : spec_(with_tokens(other.spec_, tokens)),
      exec_(other.exec_),
      model_(exec_, spec_, other.placements_) {
  model_.share_weights(other.model_);
}

}  // namespace switchyard
