#include "analysis/training_summary.h"

#include "evaluation/reading.h"
#include "store/checkpoint.h"
#include "store/series.h"

namespace switchyard {

Training read_training(const Result& result, const Settings& settings) {
  Training out;
  const auto vocabulary = static_cast<std::int32_t>(result.integer("vocabulary").value_or(0));
  out.parameters = count_parameters(executed_architecture(settings, vocabulary)).total();
  if (const auto path = checkpoint_beside(result.name()); exists(path))
    out.checkpoint = path.string();
  out.diverged = result.divergence().has_value();
  const double full =
      1.0 * settings.devices * settings.batch.tokens_per_device * settings.train.micro_batches;
  out.padded = std::ranges::none_of(finished(result, "routing/tokens"),
                                    [&](double n) { return n == full; }) &&
               result.steps_done() > 0;
  out.recent_steps = divide_up(result.steps_done(), 10);
  const auto recent = [&](const char* dataset) {
    if (out.recent_steps == 0) return kNaN;
    return mean(
        steps_of(result, dataset, result.steps_done() - out.recent_steps, out.recent_steps));
  };
  out.loss = recent("train/loss");
  if (result.has("train/teacher_divergence"))
    out.teacher_divergence = recent("train/teacher_divergence");
  out.entropy = recent("routing/entropy");
  out.dead_experts = recent("routing/dead_experts");
  out.first_loss = result.steps_done() > 0 ? steps_of(result, "train/loss", 0, 1).at(0) : kNaN;
  if (!result.validated()) return out;

  const Validation validation{result.read_at<double>("validation/loss"),
                              result.read_at<std::int64_t>("validation/targets"),
                              result.read_at<std::int64_t>("validation/load")};
  const std::vector<std::string> domains = result.labels("validation/domain");
  for (std::size_t d = 0; d < domains.size(); ++d)
    out.domain_loss.push_back({domains[d], validation.loss.at(d)});
  out.validation_loss = mean_loss(validation);
  out.domain_bits = domain_bits(validation, settings.model.layers);
  out.unused_experts = unused_experts(validation, settings.model.layers);
  return out;
}

}  // namespace switchyard
