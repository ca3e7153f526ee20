#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.h"
#include "render/phrases.h"
#include "render/run_labels.h"
#include "render/summary_text.h"

namespace switchyard {
namespace {

/// A table of the labels and further columns, which `cells` gives for a run as {heading, text}.
template <class Cells>
std::string table_of(Runs runs, std::vector<Row> rows, const Cells& cells) {
  const std::size_t labels = rows[0].size();
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (const auto& [heading, text] : cells(runs[i])) {
      const std::size_t column = std::ranges::find(rows[0], heading) - rows[0].begin();
      if (column == rows[0].size()) {
        for (Row& row : rows) row.emplace_back("-");
        rows[0].back() = heading;
      }
      rows[i + 1][column] = text;
    }
  }
  // Checkpoints have long names, or several settings.
  if (differ(runs, [](const Summary& run) { return run.settings.routing.checkpoint; }))
    return in_blocks(rows, labels);
  return columns(rows, std::string(labels, 'l') + 'r');
}

using Labelled = std::vector<std::pair<std::string, std::string>>;

Labelled training_cells(const Summary& run) {
  if (!run.training) return {};
  const Training& training = *run.training;
  const char* const early = training.diverged ? "diverged" : "unfinished";
  return {{"loss", nats(training.loss)},
          {"validation", training.domain_loss.empty() ? early : nats(training.validation_loss)},
          {"bits of domain",
           decimal(training.domain_bits.empty() ? kNaN : training.domain_bits.back())},
          {"entropy", decimal(training.entropy)},
          {"dead experts", decimal(training.dead_experts)}};
}

Labelled trained_cells(const Summary& run) {
  if (!run.trained) return {};
  return {{"steps trained", with_commas(run.trained->steps)},
          {"validation loss", nats(run.trained->validation_loss)}};
}

Labelled inference_cells(const Summary& run) {
  if (!run.inference) return {};
  Labelled cells = quality_cells(run.inference->all);
  cells.insert(cells.begin(), {"dropped", percent(run.drop_rate)});
  if (run.modelled) cells.emplace_back("modelled step", with_range(run.modelled->step(), seconds));
  return cells;
}

Labelled routing_cells(const Summary& run, bool with_choices) {
  Labelled cells = {{"effective factor", decimal(run.effective_factor)},
                    {"dropped", percent(run.drop_rate)},
                    {"unserved", percent(run.unserved_rate)},
                    {"expert imbalance", times(run.expert_imbalance)},
                    {"device imbalance", times(run.device_imbalance)}};
  if (with_choices) cells.emplace_back("experts a token", decimal(run.choices_per_token));
  return cells;
}

Labelled traffic_cells(const Summary& run) {
  Labelled cells = {{"leaving a device", bytes(run.dispatch_bytes)},
                    {"padding", percent(run.padding_share)}};
  for (const Named& tier : run.tier_bytes) cells.emplace_back(tier.name, bytes(tier.value));
  return cells;
}

Labelled modelled_cells(const Summary& run, const Estimate& ratio) {
  if (!run.modelled) return {};
  Labelled cells = {{"step", seconds(run.modelled->step_seconds)},
                    {"80% range", range_text(run.modelled->step(), seconds)},
                    {"over the fastest", over_fastest(ratio)}};
  for (const Named& part : run.modelled->part_seconds) {
    if ((part.name != "moving" || run.settings.placement.every > 0) &&
        (part.name != "gradients" || run.settings.execute.backward))
      cells.emplace_back(part.name, seconds(part.value));
  }
  const FullModelStep& full = run.modelled->full;
  cells.emplace_back("tokens/s", format_count(full.tokens_per_second() /
                                              static_cast<double>(run.modelled->full_devices)));
  cells.emplace_back("basis", run.modelled->basis.kind);
  return cells;
}

Labelled job_cells(const Summary& run, const Estimate& ratio) {
  if (!run.modelled) return {};
  const FullModelStep& full = run.modelled->full;
  return {{"step", seconds(full.step_seconds)},
          {"80% range", range_text(full.step(), seconds)},
          {"tokens/s", with_commas(std::llround(run.modelled->tokens_per_device()))},
          {"over the fastest", over_fastest(ratio)},
          {"MFU", fmt::format("{:.1f}%", 100 * run.modelled->mfu())},
          {"over even routing", times(full.step_seconds / full.even_step_seconds)},
          {"bubble", percent(full.parts[JobPart::bubble] / full.step_seconds)},
          {"worst all-to-all", percent(full.all_to_all_share())},
          {"memory", bytes(full.bytes())}};
}

Labelled time_cells(const Summary& run) {
  if (!run.timing) return {};
  const std::map<std::string, std::string> heading_of = {
      {"route", "route"},           {"admit", "plan"},        {"plan", "plan"},
      {"permute", "permute"},       {"dispatch", "transfer"}, {"combine", "transfer"},
      {"gradient_sum", "transfer"}, {"experts", "experts"},   {"shared", "experts"}};
  Labelled cells = {{"step", seconds(run.timing->step_seconds)}};
  for (const std::string heading : {"route", "plan", "permute", "transfer", "experts"}) {
    double sum = 0;
    for (const Named& phase : run.timing->phase_seconds) {
      const auto found =
          heading_of.find(phase.name.substr(phase.name.starts_with("backward_") ? 9 : 0));
      if (found != heading_of.end() && found->second == heading) sum += phase.value;
    }
    cells.emplace_back(heading, seconds(sum));
  }
  cells.emplace_back("waiting", percent(run.timing->wait_share));
  return cells;
}

}  // namespace

std::string compare_runs(Runs runs) {
  const std::vector<Row> labels = labels_of(runs);
  std::string text = counted(std::ssize(runs), "run") + '\n' + columns(common_setup(runs), "l");
  if (std::ranges::any_of(runs, [](const Summary& run) { return run.trained.has_value(); })) {
    text += "\nThe checkpoints, as trained; the loss is in nats a token\n" +
            table_of(runs, labels, trained_cells);
  }
  if (std::ranges::any_of(runs, [](const Summary& run) { return run.training.has_value(); })) {
    text += "\nTraining, over the last tenth of the steps; bits of domain are the last layer's\n" +
            table_of(runs, labels, training_cells);
  }
  if (std::ranges::any_of(runs, [](const Summary& run) { return run.inference.has_value(); }))
    text += fmt::format("\n{}\n{}", kQualityTitle, table_of(runs, labels, inference_cells));
  const bool ragged = std::ranges::any_of(runs, &Summary::choices_vary);
  text += "\nRouting (imbalance is the busiest over the mean)\n" +
          table_of(runs, labels, [&](const Summary& run) { return routing_cells(run, ragged); });
  const std::vector<Estimate> ratios = steps_over_fastest(runs);
  const auto passes = [](const Summary& run) { return passes_text(run.settings); };
  const auto ranked = [&](auto cells) {
    return table_of(runs, labels,
                    [&](const Summary& run) { return cells(run, ratios[&run - runs.data()]); });
  };
  if (std::ranges::all_of(runs, [](const Summary& run) { return run.settings.has_workload(); })) {
    text += "\nThe jobs, as modelled; tokens/s are a device's, and rank them\n" + ranked(job_cells);
  } else {
    text += "\nDispatch traffic a step and layer, and by the outermost tier crossed\n" +
            table_of(runs, labels, traffic_cells);
    text += fmt::format(
        "\nModelled time a step on the topology{}, by cause; tokens/s are of the full model, a "
        "device\n{}",
        differ(runs, passes) ? "" : ", " + passes(runs.front()), ranked(modelled_cells));
  }
  if (std::ranges::any_of(ratios,
                          [](const Estimate& ratio) { return ratio.value > 1 && ratio.holds(1); }))
    text += kTieLegend;
  if (std::ranges::any_of(runs, [](const Summary& run) { return run.timing.has_value(); })) {
    text += fmt::format("\nMeasured time a step, {}\n{}", kNotModelled,
                        table_of(runs, labels, time_cells));
  }
  return text + note_lines(joint_notes(runs));
}

}  // namespace switchyard
