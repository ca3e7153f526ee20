#include "run/trained_model.h"

#include "config/unresolved.h"
#include "core/error.h"
#include "evaluation/reading.h"
#include "store/checkpoint.h"

namespace switchyard {
namespace {

constexpr const char* kTrainedSettings = "trained_settings";
constexpr const char* kTrainedSteps = "trained_steps";
constexpr const char* kTrainedLoss = "trained_validation_loss";

/// As TOML. `given` has keys, each followed by a space but the last.
std::string given_as_toml(const Settings& settings, const std::string& given) {
  std::string text;
  for (const Setting& setting : settings_in({&settings})) {
    const std::string name = preferred_name(setting.key);
    const auto lists = [&](const std::string& key) {
      return (' ' + given + ' ').find(' ' + key + ' ') != std::string::npos;
    };
    std::optional<Node> value = setting.get(settings);
    if (!value || !(lists(setting.key) || lists(name))) continue;
    if (value->is<std::string>() && !setting.codec.is_path)
      value->value = shown_value(settings, setting.key);
    text += fmt::format("\"{}\" = {}\n", name, value->toml());
  }
  return text;
}

/// NaN if the result is missing, damaged, unfinished or of another run.
double loss_beside(const Checkpoint& checkpoint, std::filesystem::path path) {
  path.replace_extension(".h5");
  if (!is_regular_file(path)) return kNaN;
  try {
    const Result result(path);
    const auto same = [&](const std::string& name) {
      return result.text(name) == checkpoint.text(name);
    };
    const bool same_inputs = std::ranges::all_of(
        kInputNames, [&](const auto& input) { return same(input.second + "_xxh128"); });
    if (!same("experiment") || !same_inputs || result.steps_done() != checkpoint.step() ||
        !result.validated())
      return kNaN;
    return mean_loss({result.read_at<double>("validation/loss"),
                      result.read_at<std::int64_t>("validation/targets"),
                      {}});
  } catch (const Error& error) {
    if (error.cause() != Cause::bad_input) throw;
    return kNaN;
  }
}

}  // namespace

TrainingRecord training_record(const Experiment& experiment) {
  const auto input = experiment.inputs.find("routing.checkpoint");
  if (input == experiment.inputs.end() || input->second.is_folder()) return {};
  const Checkpoint checkpoint(input->second);
  const std::optional<std::string> given = checkpoint.text("given_settings");
  if (!given || checkpoint.step() == 0) return {};
  const Settings settings = settings_of(checkpoint);
  TrainingRecord record{{{kTrainedSettings, given_as_toml(settings, *given)},
                         {kTrainedSteps, checkpoint.step()},
                         {"trained_corpus", checkpoint.text("corpus_xxh128").value_or("")}},
                        {}};
  if (checkpoint.step() < settings.steps) {
    record.notes.push_back(fmt::format("the checkpoint's training stopped after {} of {}",
                                       checkpoint.step(), counted(settings.steps, "step")));
  } else if (const double loss = loss_beside(checkpoint, input->second.path); std::isfinite(loss)) {
    record.attributes[kTrainedLoss] = fmt::format("{}", loss);
  }
  return record;
}

std::optional<TrainedModel> read_trained_model(const Result& result) {
  const std::optional<std::string> settings = result.text(kTrainedSettings);
  if (!settings) return std::nullopt;
  const std::string origin = result.name() + " (its checkpoint's training)";
  TrainedModel model{parse_toml(*settings, origin).table(),
                     result.integer(kTrainedSteps).value_or(0)};
  if (const auto loss = result.text(kTrainedLoss))
    model.validation_loss = parse_value(*loss, kTrainedLoss, origin).number(0, 1e300);
  return model;
}

}  // namespace switchyard
