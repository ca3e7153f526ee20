// A run on one screen: the answer, then how far to trust it, then what ran.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.h"
#include "render/phrases.h"
#include "render/summary_text.h"

namespace switchyard {
namespace {

/// "82% network, 15% compute": the three largest, of those that round to something.
std::string largest_shares(std::vector<Named> parts, double whole) {
  std::ranges::stable_sort(parts, std::greater(), &Named::value);
  std::vector<std::string> shares;
  for (Named& part : parts) {
    if (shares.size() == 3 || !(part.value >= 0.005 * whole)) break;
    std::ranges::replace(part.name, '_', ' ');
    const std::string name = part.name == "ideal"        ? "compute"
                             : part.name == "all to all" ? "all-to-all"
                                                         : part.name;
    shares.push_back(fmt::format("{:.0f}% {}", 100 * part.value / whole, name));
  }
  return joined(shares, ", ");
}

std::string headline(const Summary& run) {
  const Settings& s = run.settings;
  std::vector<std::string> answers;
  if (run.steps_done < s.steps || (run.training && run.training->domain_loss.empty()))
    answers.push_back(fmt::format("The run has {}.", steps_text(run)));
  if (!run.modelled) return joined(answers, " ");
  if (run.training) {
    const bool validated = !run.training->domain_loss.empty();
    answers.push_back(
        fmt::format("The {} loss is {} nats a token.", validated ? "validation" : "training",
                    nats(validated ? run.training->validation_loss : run.training->loss)));
  }
  if (run.inference)
    answers.push_back(fmt::format("The loss is {} nats a token.", nats(run.inference->all.loss)));
  const std::string drops =
      run.drop_rate == 0 ? "Nothing is dropped."
                         : fmt::format("Capacity drops {} of assignments.", percent(run.drop_rate));
  if (!s.has_workload()) answers.push_back(drops);
  answers.push_back(fmt::format(
      "As modelled, {}{} takes {}.", step_name(s), s.has_workload() ? "" : " of the MoE layers",
      with_range(s.has_workload() ? run.modelled->full.step() : run.modelled->step(), seconds)));
  if (s.has_workload() && run.drop_rate > 0) answers.push_back(drops);
  return joined(answers, " ");
}

std::vector<Row> learning_rows(const Summary& run) {
  std::vector<Row> rows;
  if (run.training) {
    const Training& training = *run.training;
    rows.push_back(
        {"training", fmt::format("the loss went from {} to {} nats a token{}",
                                 nats(training.first_loss), nats(training.loss),
                                 std::isnan(training.teacher_divergence)
                                     ? ""
                                     : fmt::format(", {} nats of divergence from the teacher",
                                                   nats(training.teacher_divergence)))});
    if (!training.checkpoint.empty()) rows.push_back({"checkpoint", training.checkpoint});
  }
  if (run.inference && !std::isnan(run.inference->all.dropless_loss)) {
    std::vector<std::string> cells;
    for (const auto& [name, text] : quality_cells(run.inference->all))
      cells.push_back(fmt::format("{} {}", name, text));
    rows.push_back({"quality", joined(cells, ", ")});
  }
  if (run.trained && !run.inference && !std::isnan(run.trained->validation_loss)) {
    rows.push_back(
        {"as trained",
         fmt::format("a validation loss of {} nats a token after {}, with that run's routing",
                     nats(run.trained->validation_loss), counted(run.trained->steps, "step"))});
  }
  return rows;
}

std::vector<Row> load_rows(const Summary& run) {
  const Settings& s = run.settings;
  std::vector<Row> rows;
  if (s.model.experts == 1 && run.drop_rate == 0) return rows;
  if (run.drop_rate > 0 || run.unserved_rate > 0 || run.reroute_rate > 0) {
    rows.push_back(
        {"dropped",
         fmt::format("{} of assignments{}; {} of tokens reach no expert", percent(run.drop_rate),
                     run.reroute_rate > 0 ? ", and " + percent(run.reroute_rate) + " rerouted" : "",
                     percent(run.unserved_rate))});
  }
  if (run.choices_vary())
    rows.push_back({"choices", decimal(run.choices_per_token) + " routed experts a token"});
  if (s.routing.source == SourceName::balanced && run.device_imbalance < 1.005) return rows;
  rows.push_back(
      {"imbalance", fmt::format("the busiest expert is asked for {} the mean; the busiest device "
                                "serves {}",
                                times(run.expert_imbalance), times(run.device_imbalance))});
  return rows;
}

std::vector<Row> modelled_rows(const Settings& s, const Modelled& modelled) {
  const FullModelStep& full = modelled.full;
  std::vector<Row> rows;
  const std::string speed =
      with_commas(std::llround(modelled.tokens_per_device())) + " tokens a second a device";
  if (s.has_workload()) {
    std::vector<Named> parts;
    parts.reserve(full.parts.size());
    for (std::size_t i = 0; i < full.parts.size(); ++i)
      parts.push_back({std::string(kJobPartNames[i]), full.parts[i]});
    rows.push_back({"the job", fmt::format("{}: {}", with_range(full.step(), seconds),
                                           largest_shares(parts, full.step_seconds))});
    rows.push_back(
        {"throughput", fmt::format("{}, an MFU of {:.1f}% in {}", speed, 100 * modelled.mfu(),
                                   value_of(s, "model.precision"))});
  } else {
    rows.push_back(
        {"MoE layers", fmt::format("{}: {}", with_range(modelled.step(), seconds),
                                   largest_shares(modelled.part_seconds, modelled.step_seconds))});
    rows.push_back({"full model", fmt::format("{}: {}", with_range(full.step(), seconds), speed)});
  }
  if (!std::isnan(full.even_step_seconds) && s.model.experts > 1 &&
      s.routing.source != SourceName::balanced) {
    rows.push_back(
        {"routing costs",
         fmt::format("{}, beside {} for the {} forced even", routing_cost_text(full),
                     seconds(full.even_step_seconds), s.has_workload() ? "job" : "full model")});
  }
  const bool may_overflow = full.overflow_chance > 1e-6 && full.bytes() <= modelled.device_memory;
  rows.push_back(
      {"memory",
       fmt::format(
           "{} of a device's {}{}", bytes(full.bytes()), bytes(modelled.device_memory),
           may_overflow ? "; " + percent(full.overflow_chance) + " of steps need more" : "")});
  const std::string judged =
      s.devices < modelled.full_devices && s.has_workload()
          ? fmt::format(" (judged on the {} routed)", counted(s.devices, "device"))
          : "";
  rows.push_back(
      {"network", fmt::format("{}{}: {}", modelled.basis.kind, judged, modelled.basis.reason)});
  rows.push_back({"compute", fmt::format("{}: {}", modelled.compute_basis.kind,
                                         modelled.compute_basis.reason)});
  return rows;
}

std::vector<Row> measured_rows(const Timing& timing, bool has_model) {
  std::map<std::string, double> sums;
  double layers = 0;
  for (const Named& phase : timing.phase_seconds) {
    sums[phase.name.substr(phase.name.starts_with("backward_") ? 9 : 0)] += phase.value;
    layers += phase.value;
  }
  if (has_model) sums["outside MoE layers"] = timing.step_seconds - layers;
  std::vector<Named> parts;
  parts.reserve(sums.size());
  for (const auto& [name, value] : sums) parts.push_back({name, value});
  std::vector<Row> rows = {
      {"a step", fmt::format("{}: {}", seconds(timing.step_seconds),
                             largest_shares(parts, has_model ? timing.step_seconds : layers))}};
  if (timing.ranks.size() < 2) return rows;
  std::string stragglers = percent(timing.wait_share) + " of the step is lost to waiting";
  const auto first = std::ranges::find_if(timing.ranks, &RankFinding::slow);
  const auto slow = std::ranges::count_if(timing.ranks, &RankFinding::slow);
  if (slow > 0) stragglers += "; " + slow_rank(timing, first - timing.ranks.begin());
  if (slow > 1) stragglers += fmt::format("; {} are slow in all", counted(slow, "rank"));
  rows.push_back({"stragglers", stragglers});
  return rows;
}

std::string warning_lines(const Summary& run) {
  std::string text;
  if (run.modelled) {
    if (const std::string warning = memory_warning(run.settings, *run.modelled); !warning.empty())
      text += wrapped("Warning: ", warning + '.');
    if (run.modelled->full_devices > run.modelled->topology_devices) {
      text +=
          wrapped("Warning: ", fmt::format("the full model takes {}, more than the topology has.",
                                           counted(run.modelled->full_devices, "device")));
    }
  }
  for (const std::string& note : notes_of(run.settings, run.notes))
    text += wrapped("Note: ", note + '.');
  return text;
}

}  // namespace

std::string brief_run(const Summary& run) {
  const Settings& s = run.settings;
  std::string text = wrapped("", headline(run));
  if (run.steps_done > 0) {
    std::vector<Row> rows = learning_rows(run);
    std::ranges::move(load_rows(run), std::back_inserter(rows));
    text += labelled_lines(rows);
  }
  if (run.modelled) {
    const std::string& library = run.modelled->library;
    text += '\n' +
            wrapped("", fmt::format("Modelled on {}{}, {}, with 80% ranges", run.topology,
                                    library.empty() ? "" : " with " + library, passes_text(s))) +
            labelled_lines(modelled_rows(s, *run.modelled));
  }
  if (run.timing) {
    text += fmt::format("\nMeasured {} ({})\n{}", kNotModelled, steps_timed(*run.timing),
                        labelled_lines(measured_rows(*run.timing, s.has_model())));
  }
  const std::string end =
      '\n' + warning_lines(run) +
      wrapped("", fmt::format("The result is {}; `switchyard show` prints the rest.", run.file));
  // Warnings never give way; the last lines on what ran do.
  for (std::vector<Row> rows = setup(run);; rows.pop_back()) {
    std::string whole = fmt::format("{}\nWhat ran\n{}{}", text, labelled_lines(rows), end);
    if (std::ranges::count(whole, '\n') <= kScreenLines || rows.size() == 1) return whole;
  }
}

}  // namespace switchyard
