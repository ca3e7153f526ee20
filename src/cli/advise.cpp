#include "cli/options.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "formats/json_output.h"
#include "render/job_advice_text.h"
#include "render/phrases.h"
#include "render/progress.h"
#include "sources/sources.h"
#include "validation/run_settings.h"

namespace switchyard::cli {
namespace {

constexpr std::size_t kRunnersUp = 4;

Usage advise_usage() {
  return {
      "advise",
      "[EXPERIMENT.toml] --model M --topology T [--workload W] [-o BEST.toml] [OPTIONS]",
      "With --workload, searches a whole job's parallel layout, schedule, batch, recomputation,\n"
      "library, capacity and placement for the most tokens a second that fit in memory, and "
      "prints\n"
      "the flags for Megatron-LM or SGLang. Without it, searches one pipeline stage's capacity,\n"
      "dispatch format, all-to-all algorithm, EP size and placement. An experiment may give the\n"
      "model, the topology and the routing.",
      {{"model", "M", "a preset, or a Hugging Face config.json or its folder"},
       {"topology", "T", "a shipped name, or a path"},
       {"devices", "N", "the first N of it (default: all); without --workload, for each stage"},
       {"workload", "W", "training, prefill or decode"},
       {"sequence-length", "N", "tokens of a sequence; in decoding, of its context (default 4096)"},
       {"global-batch", "N", "sequences in a training step (default: 8 for each device)"},
       {"token-time", "TIME", "in decoding, the most for an output token (default 50ms)"},
       {"drops", "SHARE", "the most assignments that may drop, as 0.01 or 1% (default 0)"},
       {"trace", "FILE",
        "the model's real routing (default: a sampler fitted to the shipped trace)"},
       {"inference", "", "cost the forward pass alone (default: training)"},
       {"set", "KEY=VALUE", "a setting, which the search then leaves alone; may be repeated", true},
       {"output,o", "FILE", "write the advice as an experiment"},
       {"force", "", "replace the output if it exists"},
       {"json", "", "an object with the start and every trial, the best first"},
       {"threads", "N", "threads (default: all cores)"}},
      "  switchyard advise --model qwen3-235b --topology dgx-h100 --devices 256 --workload "
      "training\n"
      "  switchyard advise --model deepseek-v3 --topology gb200-nvl72 --devices 72 --workload "
      "decode \\\n"
      "      --token-time 30ms --set model.precision=fp8\n"
      "  switchyard advise --model olmoe --topology dgx-h100 --devices 64 --drops 1% -o best.toml"};
}

UnresolvedConfig unresolved_of(const Options& options) {
  const auto& files = options.operands(0, 1);
  if (files.empty()) {
    std::ignore = options.required("topology", "dgx-h100");
    if (!options.has("trace")) std::ignore = options.required("model", "olmoe");
  }
  UnresolvedConfig unresolved = files.empty() ? UnresolvedConfig::parse("steps = 1", "advise", {})
                                              : UnresolvedConfig::load(files.front());
  const auto set = [&](const char* key, const std::string& value) {
    unresolved.set(fmt::format("{}={}", key, Node{value}.toml()));
  };
  if (unresolved.settings().mode == Mode::train) {
    refuse(
        "{} trains; for its router, advise a plan that names its checkpoint in routing.checkpoint",
        unresolved.origin());
  }
  unresolved.set("mode=plan");
  if (const std::string model = options.text("model"); !model.empty()) {
    const bool file = model.find('/') != std::string::npos || std::filesystem::exists(model);
    unresolved.unset(file ? "model.preset" : "model.config");
    set(file ? "model.config" : "model.preset", model);
  }
  if (options.has("topology")) set("topology", options.text("topology"));
  if (options.has("devices")) unresolved.set("devices=" + options.text("devices"));
  if (options.has("workload")) set("workload", options.text("workload"));
  UnresolvedConfig typed = unresolved;
  for (const std::string& assignment : options.all("set")) typed.set(assignment);
  const Workload workload = typed.settings().workload;
  const bool whole_job = workload != Workload::none;
  options.only_with({"inference"}, !whole_job, "no workload; use --workload prefill or decode");
  options.only_with({"sequence-length"}, whole_job, "--workload");
  options.only_with({"global-batch"}, workload == Workload::training, "--workload training");
  options.only_with({"token-time"}, workload == Workload::decode, "--workload decode");
  if (options.has("sequence-length"))
    unresolved.set("batch.sequence_length=" + options.text("sequence-length"));
  if (options.has("global-batch"))
    unresolved.set("batch.global_batch=" + options.text("global-batch"));
  if (files.empty() && !whole_job) unresolved.set("execute.backward=true");
  if (options.has("inference")) unresolved.set("execute.backward=false");
  if (options.has("trace")) {
    set("routing.trace", options.text("trace"));
    unresolved.set("routing.source=trace");
    unresolved.set("routing.resample=true");
  } else if (files.empty()) {
    // An exponent is a Zipf law's, so it asks for one.
    const bool zipf = typed.given().contains("routing.source")
                          ? typed.settings().routing.source == SourceName::zipf
                          : typed.given().contains("routing.exponent");
    unresolved.set(zipf ? "routing.source=zipf" : "routing.source=fitted");
    if (zipf)
      unresolved.set(fmt::format("routing.exponent={}", whole_job ? kStandInExponent : 0.3));
    // A few of a sampler's layers stand for all.
    if (!whole_job) unresolved.set(zipf ? "model.layers=2" : "model.layers=4");
  }
  for (const std::string& assignment : options.all("set")) unresolved.set(assignment);
  return unresolved;
}

Row row_of(const std::string& name, const Candidate& trial, const Advice& advice) {
  const Settings& s = trial.found.settings;
  Row row{name};
  for (const std::string& key : kAdvisedKeys) row.push_back(shown_value(s, key));
  if (s.capacity.dropless()) row[2] = "";
  row.insert(row.end(),
             {percent(trial.found.drop_rate),
              bytes(trial.memory()) + (trial.fits() ? "" : " (too much)"), seconds(trial.seconds()),
              range_text(trial.step(), seconds), times(advice.start.seconds() / trial.seconds())});
  if (const Candidate& best = advice.trials.front();
      &trial != &best && !tells_apart(trial.over(best)))
    row.emplace_back("=");
  return row;
}

std::string advice_text(const Advice& advice, double drops) {
  const Candidate& best = advice.trials.front();
  const Candidate& start = advice.start;
  const Settings& s = best.found.settings;
  std::vector<Row> rows = {{"", "factor", "scope", "format", "all-to-all", "EP size", "placement",
                            "slots", "dropped", "memory", "modelled step", "80% range", "gain"},
                           row_of("best", best, advice)};
  std::set<double> shown = {best.seconds()};
  for (const Candidate& trial : advice.trials) {
    if (shown.size() <= kRunnersUp && trial.fits() && trial.found.drop_rate <= drops &&
        shown.insert(trial.seconds()).second)
      rows.push_back(row_of("", trial, advice));
  }
  rows.push_back(row_of("defaults", start, advice));
  const bool ties = std::ranges::any_of(rows, [](const Row& row) { return row.back() == "="; });
  const Basis& basis = best.found.basis;
  std::vector<std::string> notes = notes_of(s, best.found.notes);
  notes.push_back(fmt::format("the network's time is {}: {}",
                              basis.kind == "data sheet" ? "from the data sheet" : basis.kind,
                              basis.reason));
  if (s.routing.source != SourceName::trace && !s.has_trained_gate())
    notes.emplace_back("this routing is not the model's own; give that with --trace");
  if (start.found.drop_rate > drops) {
    notes.push_back(
        fmt::format("the defaults drop {}, which is more than allowed and makes them faster",
                    percent(start.found.drop_rate)));
  }
  notes.emplace_back("to choose a whole job's layout, add --workload training, prefill or decode");
  if (!advice.refusals.empty()) notes.push_back(refusal_note(advice));
  if (best.devices() > best.found.topology_devices) {
    notes.push_back(fmt::format("the topology has only {}; --devices counts those of one stage",
                                counted(best.found.topology_devices, "device")));
  }
  const std::int32_t stages = s.whole.layout.pipeline_stages;
  const std::string layout =
      stages > 1 ? fmt::format(" in {} pipeline stages of {}", stages, with_commas(s.devices)) : "";
  return fmt::format(
      "{} on {} of {}{}, {}, {} each, routed by the {}.\n"
      "Of {} tried, the fastest that drop at most {} and fit in {}:\n\n{}\n"
      "That is {} tokens a second for the full model on {},\n{} those of the defaults.\n{}",
      format_count(best.found.full.parameters) + " parameters", counted(best.devices(), "device"),
      printable(best.found.topology), layout, passes_text(s),
      counted(s.batch.tokens_per_device, "token"), printable(describe_source(s)),
      counted(std::ssize(advice.trials), "plan"), percent(drops), bytes(best.found.device_memory),
      columns(rows, "lrlllrlrr") + (ties ? kTieLegend : ""),
      with_range(best.step().dividing(best.found.full.tokens), format_count),
      counted(best.devices(), "device"), with_range(start.over(best), times), note_lines(notes));
}

Json candidate_json(const Candidate& trial, const Candidate& best) {
  Json settings;
  for (const std::string& key : kAdvisedKeys) {
    for (const std::string& name : {key, preferred_name(key)})
      settings[name] = value_of(trial.found.settings, key);
  }
  return {{"settings", settings},
          {"drop_rate", trial.found.drop_rate},
          {"memory_bytes", trial.memory()},
          {"fits", trial.fits()},
          {"modelled_whole_step_seconds", trial.seconds()},
          {"modelled_whole_step_low_seconds", trial.step().low()},
          {"modelled_whole_step_high_seconds", trial.step().high()},
          {"told_apart_from_best", tells_apart(trial.over(best))}};
}

void advise_job(const Options& options, AdviceRequest& request, const Job& job, ProgressBar& bar) {
  UnresolvedConfig& unresolved = request.unresolved;
  // What an experiment says of its layout is open to choice.
  for (const std::string& key : kJobKeys) {
    if (!request.fixed.contains(key)) unresolved.unset(key);
  }
  unresolved.set("steps=1");
  if (const Settings s = unresolved.settings();
      s.workload == Workload::training && s.batch.global_batch == 0) {
    const std::int32_t devices = s.devices > 0 ? s.devices : load_topology(s.topology).devices();
    unresolved.set(fmt::format("batch.global_batch={}", 8 * devices));
  }
  const Seconds limit = parse_time(options.text("token-time", "50ms"), "--token-time");
  if (limit.count() == 0) refuse("--token-time must be above 0");
  const JobAdvice advice = find_job_advice(request, limit.count(), job);
  bar.clear();
  const std::string output = options.text("output");
  if (options.has("output")) {
    write_text(
        output,
        "# The fastest that `switchyard advise` found.\n" + advice.best.front().unresolved.toml(),
        options.has("force"));
  }
  fmt::print("{}", options.has("json") ? to_json(advice) : describe_advice(advice));
  if (options.has("output") && !options.has("json"))
    fmt::print("\n{} has layout 1 as an experiment.\n", printable(output));
}

}  // namespace

int advise(Arguments arguments) {
  const Options options(advise_usage(), arguments);
  if (options.helped()) return 0;
  catch_interrupts();
  const std::string output = options.text("output");
  Transport alone;
  ProgressBar bar(alone);
  AdviceRequest request{unresolved_of(options), options.share("drops"), {}, bar.stages()};
  request.unresolved.protect_inputs();
  if (options.has("output")) check_output(output, options.has("force"));
  for (const std::string& assignment : options.all("set"))
    request.fixed.insert(
        released_name(trimmed(std::string_view(assignment).substr(0, assignment.find('=')))));
  const Job job(alone, options.threads(), {}, options.typed());
  if (request.unresolved.settings().has_workload())
    return advise_job(options, request, job, bar), 0;
  const Advice advice = find_advice(request, job);
  bar.clear();
  const Candidate& best = advice.trials.front();
  if (options.has("output")) {
    write_text(
        output,
        fmt::format("# The fastest that `switchyard advise` found, with drops of at most {}.\n{}",
                    percent(request.drops), best.unresolved.toml()),
        options.has("force"));
  }
  if (!options.has("json")) {
    fmt::print("{}", advice_text(advice, request.drops));
    if (options.has("output"))
      fmt::print("\n{} has the best as an experiment.\n", printable(output));
    return 0;
  }
  Json all = {{"gain", advice.start.seconds() / best.seconds()},
              {"low_gain", advice.start.over(best).low()},
              {"high_gain", advice.start.over(best).high()},
              {"devices", best.devices()},
              {"tokens_per_second", best.found.full.tokens_per_second()},
              {"refused", advice.refusals},
              {"defaults", candidate_json(advice.start, best)}};
  for (const Candidate& trial : advice.trials) all["trials"].push_back(candidate_json(trial, best));
  fmt::print("{}\n", dump(all, 2));
  return 0;
}

}  // namespace switchyard::cli
