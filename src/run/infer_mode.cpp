#include "checkpoint/saved_model.h"
#include "model/domain_means.h"
#include "model/trainer.h"
#include "record/checksum.h"
#include "run/dropless_model.h"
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
        examples_(corpus_, experiment, experiment.model_spec()) {
    load(placements);
  }

  void run(std::int64_t step, Recorder& recorder) override {
    const Batch batch = examples_.batch_for(*model_, step, placements_);
    recorder.begin_measuring(step, model_->measured());
    StepClock clock(exec_);
    clock.resume_together();
    model_->forward(batch, {.step = step});
    const std::span<const float> losses = model_->losses(batch);
    const double loss = mean_over_targets(*model_, batch, losses);
    clock.pause();

    record_layers(step, recorder);
    Checksum checksum(exec_);
    checksum.add_tokens(Checksum::stream, 0, model_->last_stream());
    recorder.add_measurements(step, model_->measured(), checksum.value(), clock);
    if (File* file = recorder.file()) file->write_one("infer/loss", {step}, loss);
    record_quality(step, batch, losses, recorder.file());
    record_domain_load(step, batch, recorder.file());
    model_->end_step();
  }

  void profile_routing(std::int64_t step, Recorder& recorder) override {
    model_->forward(examples_.batch_for(*model_, step, placements_), {.step = step});
    record_layers(step, recorder);
  }

  void move_experts(const std::vector<Placement>& placements) override {
    const std::vector<RouterMemory> memories = model_->router_memories();
    load(placements);
    model_->remember(memories);
  }

 private:
  void load(const std::vector<Placement>& placements) {
    dropless_.reset();
    model_.reset();
    placements_ = placements;
    model_ =
        std::make_unique<Transformer>(exec_, saved_.to_run(experiment_.model_spec()), placements_);
    saved_.load_weights(*model_);
    model_->domain_mask() = saved_.domain_mask(corpus_.domains());
    const auto own = dropless_model(experiment_.settings, saved_.settings());
    if (!own) return;
    const LayerSpec layer = layer_spec(*own, experiment_.topology.node_size());
    ModelSpec spec = saved_.to_run(model_spec(*own, layer, experiment_.vocabulary));
    spec.pads = model_->spec().pads;
    dropless_ = std::make_unique<Transformer>(exec_, spec, placements_);
    dropless_->share_weights(*model_);
    saved_.load_router_memories(*dropless_);
  }

  void record_layers(std::int64_t step, Recorder& recorder) {
    for (std::int32_t layer = 0; layer < std::ssize(placements_); ++layer)
      recorder.add_layer({step, layer}, model_->layer(layer), placements_[layer]);
    recorder.end_batch();
  }

  void record_quality(std::int64_t step, const Batch& batch, std::span<const float> losses,
                      File* file) {
    const DomainMeans by_domain(exec_, experiment_.settings.devices, batch,
                                std::ssize(corpus_.domains()));
    const auto write = [&](const char* dataset, std::span<const float> values) {
      const std::vector<double> means = by_domain(values);
      if (file != nullptr) file->write<double>(dataset, {step}, means);
    };
    if (file != nullptr) file->write<std::int64_t>("infer/targets", {step}, by_domain.targets());
    write("infer/domain_loss", losses);
    if (!experiment_.settings.record.divergence) return;
    Divergences found{{losses.begin(), losses.end()}, std::vector<float>(losses.size())};
    if (dropless_) {
      dropless_->forward(batch, {.step = step});
      found = model_->compare(*dropless_, batch);
    }
    write("infer/dropless_loss", found.reference_loss);
    write("infer/divergence", found.divergence);
  }

  void record_domain_load(std::int64_t step, const Batch& batch, File* file) {
    const std::int64_t layers = std::ssize(placements_);
    const std::int64_t experts = experiment_.settings.model.experts;
    std::vector<std::int64_t> load(corpus_.domains().size() * layers * experts);
    for (std::int32_t layer = 0; layer < layers; ++layer) {
      const Text& text = batch.of(model_->spec().architecture.side_of_moe_layer(layer));
      for (std::int64_t row = 0; row < text.rows(); ++row) {
        const std::int32_t domain = text.documents.domain[text.documents.of_row[row]];
        if (domain == Documents::kPadding) continue;
        model_->layer(layer).saved().for_each_asked(row, [&](ExpertId expert, std::int64_t) {
          ++load[(domain * layers + layer) * experts + index(expert)];
        });
      }
    }
    exec_.transport.sum(load);
    if (file != nullptr) file->write<std::int64_t>("infer/load", {step}, load);
  }

  const Experiment& experiment_;
  const ExecutionContext& exec_;
  SavedModel saved_;
  Corpus corpus_;
  Examples examples_;
  std::vector<Placement> placements_;
  std::unique_ptr<Transformer> model_;
  std::unique_ptr<Transformer> dropless_;  ///< null if it is not wanted, or is `model_` itself
};

}  // namespace

std::unique_ptr<Stepper> infer_mode(const Experiment& experiment, const ExecutionContext& exec,
                                    const std::vector<Placement>& placements) {
  return std::make_unique<InferMode>(experiment, exec, placements);
}

}  // namespace switchyard
