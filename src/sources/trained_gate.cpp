#include "sources/trained_gate.h"

#include <algorithm>

namespace switchyard {

TrainedGate::TrainedGate(const Experiment& experiment, const ExecutionContext& exec)
    : settings_(experiment.settings),
      own_(exec.devices()),
      corpus_(experiment.inputs.at("batch.corpus")),
      model_(SavedModel(experiment.inputs.at("routing.checkpoint")), exec.backend, exec.threads,
             {.domains = corpus_.domains(),
              .gate = settings_.routing.gate,
              .sequence_length = settings_.batch.sequence_length,
              .tokens_per_device = settings_.batch.tokens_per_device,
              .spans = settings_.batch.spans}),
      examples_(corpus_, settings_, model_->spec()),
      asked_(settings_.model.layers, std::vector<Assignments>(own_.count)) {}

void TrainedGate::prepare(std::int64_t step) {
  const LayerSpec& spec = model_->spec().layer;
  const std::int32_t sequences = spec.tokens / settings_.batch.sequence_length;
  balance_.assign(asked_.size(), BalanceSums(spec.shape.experts));
  for (std::int32_t first = 0; first < own_.count; first += spec.devices()) {
    const std::int32_t count = std::min(spec.devices(), own_.count - first);
    Batch batch = examples_.batch(step, {own_[first], count});
    batch.fill(model_->spec(), std::int64_t{spec.devices()} * sequences);
    model_->forward(batch, {.step = step, .padded = count < spec.devices()});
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
