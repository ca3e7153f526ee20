#include "sources/trained_gate.h"

#include <algorithm>

namespace switchyard {

TrainedGate::TrainedGate(const Experiment& experiment, const ExecutionContext& exec)
    : settings_(experiment.settings),
      transport_(exec.transport),
      pads_(experiment.model_spec().pads),
      own_(exec.devices()),
      corpus_(experiment.inputs.at("batch.corpus")),
      model_(SavedModel(experiment.inputs.at("routing.checkpoint")), exec.backend, exec.threads,
             {.domains = corpus_.domains(),
              .gate = experiment.layer_spec().gate,
              .sequence_length = settings_.batch.sequence_length,
              .tokens_per_device = settings_.batch.tokens_per_device,
              .spans = settings_.batch.spans,
              .target_length = settings_.batch.target_length,
              .site = experiment.layer_spec().site}),
      examples_(corpus_, experiment, model_->spec()),
      asked_(settings_.model.layers, std::vector<Assignments>(own_.count)) {}

void TrainedGate::prepare(std::int64_t step, std::span<const Placement> placements) {
  DocumentScheduler* const scheduler = examples_.scheduler();
  if (scheduler == nullptr) return read(step, placements, nullptr);
  read(step, placements, &scheduler->plain());
  for (std::int32_t layer = 0; layer < std::ssize(asked_); ++layer) {
    model_->layer(layer).router().parts().settle({step, layer}, transport_, model_->exec().threads);
    for (std::int32_t i = 0; i < own_.count; ++i)
      scheduler->observe(own_[i], asked_[layer][i], placements[layer]);
  }
  const Arrangement arrangement = scheduler->arrange(transport_);
  read(step, placements, &arrangement);
}

const BalanceSums* TrainedGate::settle(Pass pass, Transport& transport) {
  Router& router = model_->layer(pass.layer).router();
  balance_[pass.layer].parts_loss = router.parts().settle(pass, transport, model_->exec().threads);
  router.end_step();
  return &balance_[pass.layer];
}

void TrainedGate::read(std::int64_t step, std::span<const Placement> placements,
                       const Arrangement* arrangement) {
  const LayerSpec& spec = model_->spec().layer;
  const std::int32_t sequences = spec.tokens / settings_.batch.sequence_length;
  balance_.assign(asked_.size(), BalanceSums(spec.shape.router_outputs()));
  for (std::int32_t first = 0; first < own_.count; first += spec.devices()) {
    const std::int32_t count = std::min(spec.devices(), own_.count - first);
    Batch batch = examples_.batch(step, {own_[first], count}, arrangement);
    batch.fill(model_->spec(), std::int64_t{spec.devices()} * sequences);
    const StandIn stand_in{own_[first], placements};
    model_->forward(
        batch, {.step = step, .padded = pads_ || count < spec.devices(), .stand_in = &stand_in});
    for (std::int32_t layer = 0; layer < std::ssize(asked_); ++layer) {
      const Saved& saved = model_->layer(layer).saved();
      for (std::int32_t i = 0; i < count; ++i)
        asked_[layer][first + i].spread(saved.devices[i].asked, sequences, spec.tokens);
      const auto sums = balance_[layer].words();
      std::ranges::transform(sums, saved.balance.words(), sums.begin(), std::plus());
    }
  }
}

void TrainedGate::route(Pass pass, DeviceId device, Assignments& out) const {
  out = asked_[pass.layer][index(device) - index(own_.first)];
}

}  // namespace switchyard
