#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "render/phrases.h"
#include "render/summary_text.h"

namespace switchyard {
namespace {

constexpr std::size_t kRanksShown = 12;

std::string training_section(const Summary& run, const Training& training) {
  const std::string recent = training.recent_steps == 1
                                 ? "in the last step"
                                 : fmt::format("over the last {} steps", training.recent_steps);
  const std::int32_t experts = run.settings.model.experts;
  std::vector<Row> rows = {
      {"loss", fmt::format("{} nats {}; {} in the first", nats(training.loss), recent,
                           nats(training.first_loss))},
      {"routing entropy", fmt::format("{} bits, where even load has {}", decimal(training.entropy),
                                      decimal(std::log2(experts)))},
      {"dead experts", fmt::format("{:.1f} of {} get no token in a step", training.dead_experts,
                                   with_commas(experts))}};
  if (!std::isnan(training.teacher_divergence))
    rows.push_back({"from the teacher",
                    fmt::format("{} nats of divergence", nats(training.teacher_divergence))});
  if (!training.checkpoint.empty()) rows.push_back({"checkpoint", training.checkpoint});
  std::string text = "\nTraining\n" + columns(rows, "l");
  if (training.domain_loss.empty()) return text;
  rows = {{"loss", nats(training.validation_loss) + " nats"}};
  for (const Named& domain : training.domain_loss)
    rows.push_back({"  " + domain.name, nats(domain.value)});
  std::ranges::move(specialisation_rows(training.domain_bits, training.unused_experts,
                                        training.domain_loss.size()),
                    std::back_inserter(rows));
  const auto factor = run.settings.eval_factor;
  return fmt::format("{}\nValidation, on held-out documents, {}\n{}", text,
                     factor ? fmt::format("at a capacity factor of {}", *factor) : "without drops",
                     columns(rows, "l"));
}

std::string trained_section(const TrainedModel& trained) {
  std::vector<std::string> settings;
  settings.reserve(trained.settings.size());
  for (const Node& setting : trained.settings)
    settings.push_back(setting.key + '=' + setting.bare());
  return fmt::format(
      "\nThe checkpoint, as trained for {}\n{}", counted(trained.steps, "step"),
      labelled_lines({{"validation loss", std::isnan(trained.validation_loss)
                                              ? "unknown: its finished result was not beside it"
                                              : nats(trained.validation_loss) + " nats a token"},
                      {"settings", joined(settings, ", ")}}));
}

std::string routing_section(const Summary& run) {
  std::vector<Row> rows = {{"dropped", percent(run.drop_rate), "of assignments"},
                           {"unserved", percent(run.unserved_rate), "of tokens reach no expert"}};
  const Settings& s = run.settings;
  if (run.choices_vary())
    rows.push_back(
        {"choices", decimal(run.choices_per_token), "routed experts a token, before drops"});
  if (s.model.zero_experts > 0)
    rows.push_back({"zero-computation", percent(run.zero_expert_rate), "of all choices"});
  if (run.settings.routing.gate.reroute_rounds > 0) {
    rows.push_back({"rerouted", percent(run.reroute_rate), "of assignments"});
  }
  if (!std::isnan(run.slots)) {
    rows.push_back({"slots", fmt::format("{:.10g}", std::round(run.slots * 10) / 10),
                    fmt::format("an expert{}, an effective factor of {}",
                                run.slots_differ ? " in the mean of the layers" : "",
                                decimal(run.effective_factor))});
  }
  rows.push_back(
      {"expert imbalance", times(run.expert_imbalance), "busiest over mean, before drops"});
  rows.push_back(
      {"device imbalance", times(run.device_imbalance), "busiest over mean, after drops"});
  if (!std::isnan(run.balance_local)) {
    rows.push_back({"auxiliary loss", fmt::format("{:.3f}", run.balance_local),
                    fmt::format("local; {:.3f} global (1 is even)", run.balance_global)});
  }
  if (!std::isnan(run.router_loss))
    rows.push_back(
        {"router's own loss", fmt::format("{:.4g}", run.router_loss), "mean over layers"});
  const std::string part =
      !s.has_workload()
          ? ""
          : fmt::format(", in {} of {} on {}", counted(s.routing.batches, "sample"),
                        counted(s.model.layers, "layer"), counted(s.routing.devices, "device"));
  return fmt::format("\nRouting{}\n{}", run.training ? ", over all steps" : part,
                     columns(rows, "lrl"));
}

std::string traffic_section(const Summary& run) {
  std::vector<Row> rows;
  rows.reserve(run.tier_bytes.size() + 1);
  for (const Named& tier : run.tier_bytes) rows.push_back({tier.name, bytes(tier.value)});
  rows.push_back({"leaving a device", bytes(run.dispatch_bytes),
                  fmt::format("{} of it padding; combine returns {}", percent(run.padding_share),
                              bytes(run.combine_bytes))});
  return fmt::format(
      "\nDispatch traffic a step and layer, by the outermost tier crossed ({} a token)\n{}",
      counted(run.settings.row_bytes(), "byte"), columns(rows, "lrl"));
}

std::string time_section(const Timing& timing, bool trains) {
  double all = 0;
  for (const Named& phase : timing.phase_seconds) all += phase.value;
  const double layers = all;
  if (trains) all = timing.step_seconds;
  std::vector<Row> rows;
  for (const Named& phase : timing.phase_seconds) {
    if (phase.value > 0 || phase.name == "wait") {
      rows.push_back({phase.name, seconds(phase.value), percent(phase.value / all)});
    }
  }
  if (trains) {
    rows.push_back({"outside MoE layers", seconds(all - layers), percent(1 - layers / all),
                    "attention, dense layers, embeddings and any update"});
  }
  rows.push_back({"the step", seconds(timing.step_seconds)});
  if (timing.bytes > 0) {
    rows.push_back({"sent between ranks", bytes(timing.bytes), "",
                    std::isnan(timing.bytes_per_second)
                        ? "the exchanges above have only what compute did not hide"
                        : fmt::format("at {}/s a rank", bytes(timing.bytes_per_second))});
  }
  return fmt::format("\nMeasured time a step, {} ({})\n{}", kNotModelled, steps_timed(timing),
                     columns(rows, "lrrl"));
}

std::string straggler_section(const Timing& timing) {
  if (timing.ranks.size() < 2) return "";
  // Slow ranks first, then those that wait least, since the others wait for them.
  std::vector<std::size_t> shown(timing.ranks.size());
  for (std::size_t r = 0; r < shown.size(); ++r) shown[r] = r;
  std::ranges::stable_sort(shown, {}, [&](std::size_t r) {
    return std::pair(!timing.ranks[r].slow, timing.ranks[r].mean.wait_seconds);
  });
  shown.resize(std::min(shown.size(), kRanksShown));
  std::ranges::sort(shown);

  std::vector<Row> rows = {
      {"rank", "host", "devices", "routed tokens", "busy", "waiting", "time a token"}};
  std::vector<Row> findings;
  for (const std::size_t r : shown) {
    const RankFinding& rank = timing.ranks[r];
    rows.push_back({std::to_string(r), timing.hosts[r], with_commas(timing.devices[r]),
                    with_commas(std::llround(rank.mean.rows)),
                    seconds(rank.mean.seconds - rank.mean.wait_seconds),
                    seconds(rank.mean.wait_seconds), seconds(rank.seconds_per_row),
                    !rank.slow ? (rank.more_work ? "more work" : "")
                               : (rank.more_work ? "slow, and more work" : "slow")});
    if (rank.slow) findings.push_back({slow_rank(timing, r)});
  }
  if (timing.steps < kStepsToJudge) {
    findings.push_back(
        {fmt::format("telling a slow rank needs {} steps after warm-up", kStepsToJudge)});
  } else if (findings.empty()) {
    findings.push_back({"no rank is slower than its work explains"});
  }
  if (shown.size() < timing.ranks.size()) {
    findings.push_back(
        {fmt::format("these are the busiest of {} ranks; --json has all", timing.ranks.size())});
  }
  return fmt::format("\nStragglers: {} of the step is lost to waiting\n{}{}",
                     percent(timing.wait_share), columns(rows, "rlrrrrrl"), columns(findings, "l"));
}

std::string quality_section(const Inference& inference) {
  std::vector<Row> rows;
  const auto add = [&](const Quality& one) {
    rows.push_back(
        {one.domain, inference.domains.empty() ? "-" : with_commas(std::llround(one.targets))});
    Row heading = {"domain", "tokens"};
    for (const auto& [name, text] : quality_cells(one)) {
      heading.push_back(name);
      rows.back().push_back(text);
    }
    return heading;
  };
  std::vector<std::string> unread;
  for (const Quality& one : inference.domains) {
    if (inference.domains.size() == 1) break;
    if (one.targets > 0) {
      add(one);
    } else {
      unread.push_back(printable(one.domain));
    }
  }
  const Row heading = add(inference.all);
  rows.insert(rows.begin(), heading);
  return fmt::format("\n{}\n{}{}", kQualityTitle, columns(rows, "lr"),
                     unread.empty()
                         ? ""
                         : fmt::format("  No token of {} was read; more steps read more.\n",
                                       joined(unread, ", ")));
}

}  // namespace

std::string describe_run(const Summary& run) {
  std::string text = printable(run.file) + '\n' + columns(setup(run), "l");
  if (run.trained) text += trained_section(*run.trained);
  if (run.steps_done > 0 && run.training) text += training_section(run, *run.training);
  if (run.steps_done > 0 && run.inference) text += quality_section(*run.inference);
  if (run.settings.has_workload()) {
    if (run.modelled) text += describe_job(run.settings, *run.modelled);
    if (run.steps_done > 0 && run.settings.model.experts > 1) text += routing_section(run);
    return text + note_lines(notes_of(run.settings, run.notes));
  }
  if (run.steps_done > 0) text += routing_section(run) + traffic_section(run);
  if (run.modelled) text += describe_modelled(run, *run.modelled);
  if (run.timing)
    text += time_section(*run.timing, run.settings.has_model()) + straggler_section(*run.timing);
  return text + note_lines(notes_of(run.settings, run.notes));
}

}  // namespace switchyard
