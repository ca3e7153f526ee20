#include "model/trainer.h"

#include <algorithm>
#include <numeric>

namespace switchyard {

namespace {

double count_targets(const ExecutionContext& exec, std::span<const Batch> batches) {
  std::int64_t targets = 0;
  for (const Batch& batch : batches) {
    targets += batch.rows() - std::ranges::count(batch.targets, Batch::kNoTarget);
  }
  exec.transport.sum({&targets, 1});
  return static_cast<double>(std::max<std::int64_t>(1, targets));
}

double sum_by_device(const Transformer& model, std::span<const float> losses) {
  const DeviceRange own = model.exec().devices();
  const std::int64_t each = std::ssize(losses) / own.count;
  std::vector<double> sums(model.spec().layer.devices());
  for (std::int64_t i = 0; i < own.count; ++i) {
    const auto tokens = losses.subspan(i * each, each);
    sums[index(own[i])] = std::accumulate(tokens.begin(), tokens.end(), 0.0);
  }
  fill_in(model.exec().transport, sums);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

double mean_over_targets(const Transformer& model, const Batch& batch,
                         std::span<const float> losses) {
  const double sum = sum_by_device(model, losses);
  return sum / count_targets(model.exec(), {&batch, 1});
}

double batch_loss(Transformer& model, const Batch& batch, const ForwardOptions& options) {
  model.forward(batch, options);
  return mean_over_targets(model, batch, model.losses(batch));
}

StepFigures Trainer::find_gradients(std::int64_t step, std::span<const Batch> batches,
                                    const std::function<void(std::int32_t)>& passed) {
  const double targets = count_targets(model_.exec(), batches);
  const auto count = static_cast<std::int32_t>(batches.size());
  StepFigures figures;
  for (std::int32_t i = 0; i < count; ++i) {
    model_.forward(batches[i], {.step = step, .micro_batch = i, .training = true});
    std::vector<float> divergence(teacher_ != nullptr ? batches[i].rows() : 0);
    std::optional<Teaching> teaching;
    if (teacher_ != nullptr) {
      teacher_->forward(batches[i], {.step = step, .micro_batch = i, .padded = model_.spec().pads});
      teaching.emplace(teacher_->teaching(teacher_share_, divergence));
    }
    const auto losses = model_.backward(batches[i], static_cast<float>(1 / targets),
                                        teaching ? &*teaching : nullptr);
    figures.loss += sum_by_device(model_, losses) / targets;
    if (teaching) figures.divergence += sum_by_device(model_, divergence) / targets;
    updater_.accumulate(i, count);
    passed(i);
  }
  figures.gradient_norm = updater_.gradient_norm();
  for (std::int32_t layer = 0; layer < model_.spec().moe_layers(); ++layer) {
    const Penalties sums = model_.layer(layer).router().balancer().penalties();
    figures.penalties.push_back({sums.balance / count, sums.z / count});
  }
  return figures;
}

void Trainer::update(std::int64_t step, const StepFigures& figures) {
  updater_.apply(step, figures.gradient_norm);
  model_.end_step();
}

}  // namespace switchyard
