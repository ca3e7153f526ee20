#include "render/job_advice_text.h"

#include <cmath>

#include "config/job_sizes.h"
#include "formats/json_output.h"
#include "render/phrases.h"
#include "sources/sources.h"
#include "tools/launch_flags.h"

namespace switchyard {
namespace {

double mfu_of(const JobTrial& trial, const JobAdvice& advice) {
  return trial.step.flops / trial.step.tokens * trial.tokens_per_device() / advice.peak_flops;
}

/// What the layout has beside its sizes.
std::string choices_text(const Settings& s) {
  const JobLayout& layout = s.whole.layout;
  std::vector<std::string> words = {
      s.workload == Workload::decode
          ? fmt::format("{:g} sequences a device", s.decoding.sequences_per_device)
          : fmt::format("micro-batch {}", s.batch.micro_batch)};
  const auto add = [&](bool holds, std::string word) {
    if (holds) words.push_back(std::move(word));
  };
  const bool trains = s.workload == Workload::training;
  add(trains && layout.pipeline_stages > 1, value_of(s, "parallel.schedule"));
  add(trains && layout.zero_stage != ZeroStage::states, shown_value(s, "whole.sharding"));
  add(trains && recompute_text(s) != "none", "recompute " + recompute_text(s));
  add(s.placement.ep_size > 1 && !s.exchange.library.empty(), printable(s.exchange.library));
  add(s.overlap.micro_batches, "overlapped all-to-alls");
  add(!s.capacity.dropless(), s.capacity.slots > 0
                                  ? "a capacity of " + counted(s.capacity.slots, "slot")
                                  : "capacity factor " + value_of(s, "capacity.factor"));
  add(s.optimizes(),
      s.placement.slots > s.model.experts
          ? "placed with " + counted(s.placement.slots - s.model.experts, "redundant expert")
          : "placed by load");
  return joined(words, ", ");
}

std::string table_text(const JobAdvice& advice) {
  const bool decodes = advice.best.front().settings.workload == Workload::decode;
  std::vector<Row> rows = {{"", "layout", decodes ? "a token" : "a step", "80% range",
                            "tokens/s a device", "MFU", "routing costs", "memory"}};
  std::vector<Row> choices;
  bool ties = false;
  for (const JobTrial& trial : advice.best) {
    const FullModelStep& step = trial.step;
    const std::string number = std::to_string(rows.size());
    const bool tied = rows.size() > 1 && !tells_apart(advice.over_best(trial));
    ties = ties || tied;
    rows.push_back({number, layout_text(trial.settings), seconds(step.step_seconds),
                    range_text(step.step(), seconds),
                    with_commas(std::llround(trial.tokens_per_device())),
                    fmt::format("{:.1f}%", 100 * mfu_of(trial, advice)), routing_cost_text(step),
                    bytes(step.bytes()), tied ? "=" : ""});
    choices.push_back({number, choices_text(trial.settings)});
  }
  return columns(rows, "rlrrrrrrl") + (ties ? kTieLegend : "") + '\n' + columns(choices, "rl");
}

std::string flags_text(const JobAdvice& advice) {
  constexpr std::size_t kWidth = 96;
  const char* const framework = framework_of(advice.best.front().settings);
  std::string text;
  const auto plain = std::ranges::find_if(
      advice.best, [](const JobTrial& one) { return beyond_framework(one.settings).empty(); });
  const JobTrial& shown = plain == advice.best.end() ? advice.best.front() : *plain;
  if (const std::string lacks = beyond_framework(advice.best.front().settings); !lacks.empty())
    text += fmt::format("Layout 1 needs {}, for which {} has no flag.\n", lacks, framework);
  const std::int64_t servers = launches_of(shown.settings);
  text += fmt::format("{}'s flags for {}layout {}, beside those of the model:\n ", framework,
                      servers > 1 ? fmt::format("each of the {} servers of ", servers) : "",
                      &shown - advice.best.data() + 1);
  std::size_t width = 1;
  for (const std::string& flag : launch_flags(shown.settings, shown.chunk_blocks)) {
    if (width + flag.size() > kWidth) text += " \\\n ", width = 1;
    text += ' ' + flag;
    width += flag.size() + 1;
  }
  return text + '\n';
}

Json trial_json(const JobTrial& trial, const JobAdvice& advice) {
  Json settings;
  for (const Setting& setting : declared_settings()) {
    const auto value = setting.get(trial.settings);
    if (!value || (!trial.unresolved.given().contains(setting.key) &&
                   std::ranges::count(kJobKeys, setting.key) == 0))
      continue;
    settings[preferred_name(setting.key)] = as_json(*value);
  }
  const FullModelStep& step = trial.step;
  return {{"settings", settings},
          {"drop_rate", trial.drop_rate},
          {"memory_bytes", step.bytes()},
          {"fits", step.bytes() <= advice.limits.memory},
          {"modelled_whole_step_seconds", step.step_seconds},
          {"modelled_whole_step_low_seconds", step.step().low()},
          {"modelled_whole_step_high_seconds", step.step().high()},
          {"modelled_whole_even_step_seconds", step.even_step_seconds},
          {"modelled_tokens_per_second_per_device", trial.tokens_per_device()},
          {"modelled_mfu", mfu_of(trial, advice)},
          {"told_apart_from_best", tells_apart(advice.over_best(trial))},
          {"framework", framework_of(trial.settings)},
          {"flags", launch_flags(trial.settings, trial.chunk_blocks)},
          {"launches", launches_of(trial.settings)},
          {"framework_lacks", beyond_framework(trial.settings)}};
}

}  // namespace

std::string describe_advice(const JobAdvice& advice) {
  const JobTrial& best = advice.best.front();
  const Settings& s = best.settings;
  const std::int32_t length = sequence_length_of(s);
  const std::string batch =
      s.workload == Workload::decode ? fmt::format("{} of context, at most {} a token",
                                                   counted(s.decoding.context_length, "token"),
                                                   seconds(advice.limits.token_seconds))
      : s.workload == Workload::prefill
          ? "prompts of " + counted(length, "token")
          : fmt::format("a global batch of {} of {}", counted(s.batch.global_batch, "sequence"),
                        counted(length, "token"));
  std::string text = fmt::format(
      "{} parameters in {} on {} of {}: {}, with {}.\nRouted by the {}; CUDA graphs {}.\n"
      "Of {} tried, the fastest that fit in {}:\n\n{}\n",
      format_count(best.step.parameters), value_of(s, "model.precision"),
      counted(s.job_devices(), "device"), printable(advice.topology), value_of(s, "workload"),
      batch, printable(describe_source(s)), value_of(s, "software.cuda_graphs"),
      counted(advice.tried, "layout"), bytes(advice.limits.memory), table_text(advice));
  if (const auto& rejected = advice.rejected) {
    text += fmt::format(
        "The fastest that was rejected would give {} tokens/s a device, but {}:\n  {}; {}\n\n",
        with_commas(std::llround(rejected->tokens_per_device())),
        advice.limits.broken_by(*rejected), layout_text(rejected->settings),
        choices_text(rejected->settings));
  }
  std::vector<std::string> notes = notes_of(s, best.notes);
  if (s.routing.source != SourceName::trace && !s.has_trained_gate() && s.model.experts > 1)
    notes.emplace_back("this routing is not the model's own; give that with --trace");
  return text + flags_text(advice) + note_lines(notes);
}

std::string to_json(const JobAdvice& advice) {
  const JobTrial& best = advice.best.front();
  Json all = {{"workload", value_of(best.settings, "workload")},
              {"devices", best.settings.job_devices()},
              {"tokens_per_second", best.step.tokens_per_second()},
              {"tried", advice.tried},
              {"trials", Json::array()},
              {"fastest_rejected", nullptr}};
  for (const JobTrial& trial : advice.best) all["trials"].push_back(trial_json(trial, advice));
  if (advice.rejected) {
    all["fastest_rejected"] = trial_json(*advice.rejected, advice);
    all["fastest_rejected"]["reason"] = advice.limits.broken_by(*advice.rejected);
  }
  return dump(all, 2) + '\n';
}

}  // namespace switchyard
