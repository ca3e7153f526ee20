#include <chrono>

#include "checkpoint/saved_model.h"
#include "model/trainer.h"
#include "record/checksum.h"
#include "run/modes.h"
#include "sources/examples.h"

namespace switchyard {
namespace {

/// A saved model reads the corpus, with its experts as placed. What one layer drops, the next does
/// not see.
class InferMode final : public Stepper {
 public:
  InferMode(const Experiment& experiment, const ExecutionContext& exec,
            const std::vector<Placement>& placements)
      : experiment_(experiment),
        exec_(exec),
        saved_(experiment.inputs.at("routing.checkpoint")),
        corpus_(experiment.inputs.at("batch.corpus")),
        examples_(corpus_, experiment.settings, experiment.model_spec()) {
    load(placements);
  }

  void run(std::int64_t step, Recorder& recorder) override {
    const Batch batch = examples_.batch(step, exec_.devices());
    std::ranges::fill(model_->measured(), LayerMeasurement());
    exec_.transport.barrier();
    const auto start = std::chrono::steady_clock::now();
    const double loss = batch_loss(*model_, batch, {.step = step});
    const Seconds whole = std::chrono::steady_clock::now() - start;

    for (std::int32_t layer = 0; layer < std::ssize(placements_); ++layer)
      recorder.add_layer({step, layer}, model_->layer(layer), placements_[layer]);
    recorder.end_batch();
    Checksum checksum(exec_);
    checksum.add_tokens(Checksum::stream, 0, model_->last_stream());
    recorder.add_measurements(step, model_->measured(), checksum.value(), whole);
    if (File* file = recorder.file()) file->write_one("infer/loss", {step}, loss);
  }

  void move_experts(const std::vector<Placement>& placements) override { load(placements); }

 private:
  void load(const std::vector<Placement>& placements) {
    model_.reset();
    placements_ = placements;
    model_ = std::make_unique<Transformer>(exec_, experiment_.model_spec(), placements_);
    saved_.load_weights(*model_);
    model_->domain_mask() = saved_.domain_mask(corpus_.domains());
  }

  const Experiment& experiment_;
  const ExecutionContext& exec_;
  SavedModel saved_;
  Corpus corpus_;
  Examples examples_;
  std::vector<Placement> placements_;
  std::unique_ptr<Transformer> model_;
};

}  // namespace

std::unique_ptr<Stepper> infer_mode(const Experiment& experiment, const ExecutionContext& exec,
                                    const std::vector<Placement>& placements) {
  return std::make_unique<InferMode>(experiment, exec, placements);
}

}  // namespace switchyard
