#include <cmath>

#include "cli/options.h"
#include "config/architectures.h"
#include "core/interrupt.h"
#include "formats/json_output.h"
#include "formats/placement_file.h"
#include "render/phrases.h"
#include "run/job.h"
#include "tools/place_study.h"

namespace switchyard::cli {
namespace {

Usage place_usage() {
  return {
      "place",
      "--topology T --loads FILE [--devices N] [--slots N] -o PLACEMENT.json [OPTIONS]",
      "Places the experts of one expert-parallel group, with replicas in its spare slots. From\n"
      "counts it minimises the busiest device; from a trace of tokens, the modelled step time.",
      {{"topology", "T", "a shipped name, or a path"},
       {"loads", "FILE",
        "counts with a row a layer, SGLang's logical_count, a result or a trace; counts may be "
        "repeated, one file for each domain",
        true},
       {"devices", "N", "the EP size (default: the usual one for so many experts)"},
       {"slots", "N", "of all its devices together (default: the fewest that hold the experts)"},
       {"output,o", "FILE", "the placement, for placement.file or as EPLB's phy2log"},
       {"expert-groups", "N", "keep each of so many blocks of experts inside a node"},
       {"replica", "RULE",
        "how tokens will pick among replicas: even (default), near, solver, sglang or "
        "sglang-first"},
       {"drift", "SHARE",
        "how much an expert's load will change, beyond what the loads show; 0 is not at all"},
       {"fill", "", "leave no slot empty, even where that would be better"},
       {"held-out", "FILE", "other loads to judge it on"},
       {"held-out-share", "SHARE", "or else the last steps or tokens of --loads (default 0.25)"},
       {"set", "KEY=VALUE", "a setting of the model, batch or exchange; may be repeated", true},
       {"threads", "N", "threads to use (default: all cores)"},
       {"json", "", "print an object"},
       {"force", "", "replace the output if it exists"}},
      "  switchyard place --topology dgx-h100 --loads counts.csv --devices 32 --slots 288 -o "
      "p.json\n"
      "  switchyard place --topology dgx-h100 --loads trace.h5 --devices 16 --slots 80 \\\n"
      "      --set exchange.dispatch_format=per-device -o p.json"};
}

Json imbalance_json(const Imbalance& figures) {
  return {{"before", figures.before},
          {"greedy", figures.greedy},
          {"after", figures.after},
          {"lower_bound", figures.bound}};
}

Json trial_json(const Trial& trial) {
  Json layers;
  for (const Imbalance& layer : trial.layers) layers.push_back(imbalance_json(layer));
  return {{"loads", trial.what},
          {"imbalance", imbalance_json(trial.mean())},
          {"imbalance_in_sglang", trial.mean().in_sglang},
          {"modelled_step_seconds",
           {{"before", trial.seconds_before.value}, {"after", trial.seconds_after.value}}},
          {"modelled_step_low_seconds",
           {{"before", trial.seconds_before.low()}, {"after", trial.seconds_after.low()}}},
          {"modelled_step_high_seconds",
           {{"before", trial.seconds_before.high()}, {"after", trial.seconds_after.high()}}},
          {"modelled_speed_up",
           {{"value", trial.speed_up.value},
            {"low", trial.speed_up.low()},
            {"high", trial.speed_up.high()}}},
          {"layers", layers}};
}

constexpr std::array kReplicaRules = {
    "share their expert's tokens evenly", "serve the devices nearest to them",
    "share each batch as a solver says; they are placed as if they shared evenly",
    "serve the devices nearest to them, as in SGLang's static dispatch",
    "serve the devices nearest to them, as in SGLang's earlier releases"};

std::string study_text(const PlaceStudy& study, const std::string& output) {
  const Settings& s = study.experiment.settings;
  std::int64_t copies = 0;
  for (const SlotTable& table : study.tables)
    copies += std::ssize(table.experts) - std::ranges::count(table.experts, ExpertId::none);
  const std::vector<Row> head = {
      {"experts",
       fmt::format("{} of {}, with {:.4g} replicas a layer", counted(s.model.layers, "layer"),
                   s.model.experts, double(copies) / s.model.layers - s.model.experts)},
      {"devices", fmt::format("{} of {}, with {} each", s.devices, study.experiment.topology.name,
                              counted(study.tables.front().slots(), "slot"))},
      {"replicas", kReplicaRules.at(static_cast<int>(s.placement.replica))},
      {"minimised",
       fmt::format("{}{}", study.for_time ? "the modelled step time" : "the busiest device",
                   study.windows > 1
                       ? fmt::format(", allowing for drift as among {} windows", study.windows)
                       : "")},
      {"seen", study.seen.what},
      {"held out", study.held_out
                       ? study.held_out->what
                       : "nothing; name other loads with --held-out FILE to see what lasts"}};
  std::vector<Row> loads = {{"", "before", "greedy", "after", "lower bound"}};
  std::vector<Row> steps = {{"", "before", "after", "speed-up"}};
  const auto add = [&](const char* name, const Trial& trial) {
    const Imbalance mean = trial.mean();
    Row& row = loads.emplace_back(Row{name});
    for (const double figure : {mean.before, mean.greedy, mean.after, mean.bound})
      row.push_back(std::isnan(figure) ? "-" : fmt::format("{:.3f}", figure));
    if (std::isnan(trial.seconds_before.value)) return;
    steps.push_back({name, with_range(trial.seconds_before, seconds),
                     with_range(trial.seconds_after, seconds), with_range(trial.speed_up, times),
                     tells_apart(trial.speed_up) ? "" : "cannot be told apart"});
  };
  add("seen", study.seen);
  if (study.held_out) add("held out", *study.held_out);
  std::string text = fmt::format(
      "{}\n{}\nThe busiest device over the mean, averaged over the layers\n{}"
      "  Before is contiguous placement. Greedy replicates and then packs the loads that were "
      "seen.\n",
      printable(output), columns(head, "l"), columns(loads, "lr"));
  const Imbalance seen = study.seen.mean();
  if (s.placement.replica < Replica::sglang && seen.in_sglang > seen.after + 0.01) {
    text += fmt::format(
        "  SGLang sends to the nearest replica, and would have {:.3f} on the loads that were seen. "
        "For it, add --replica sglang.\n",
        seen.in_sglang);
  }
  if (s.placement.replica == Replica::sglang && seen.in_earlier_sglang > seen.in_sglang + 0.01) {
    text += fmt::format(
        "  Earlier releases of SGLang always take a node's first replica, and would have {:.3f}. "
        "For them, use --replica sglang-first.\n",
        seen.in_earlier_sglang);
  }
  if (steps.size() > 1) {
    text += fmt::format(
        "\nModelled time a step, with 80% ranges: {} a device, experts of {} × {}, {} dispatch, "
        "{}, {}\n{}",
        counted(s.batch.tokens_per_device, "token"), s.model.d_model, s.model.d_ff,
        value_of(s, "exchange.wire"), shown_value(s, "exchange.algorithm"), passes_text(s),
        columns(steps, "lr"));
  }
  if (s.placement.replica >= Replica::sglang) {
    text += fmt::format(
        "\nFor SGLang's file and launch flags: switchyard export {} --as sglang -o map.json\n",
        printable(shell_word(output)));
  }
  return text + note_lines(study.notes);
}

/// A shipped trace's name, or a path that cannot be taken for one.
std::filesystem::path loads_named(const std::string& typed) {
  if (means_shipped_trace(typed, {})) return folded(typed);
  return is_shipped_trace(typed) ? "./" + typed : typed;
}

}  // namespace

int place(Arguments arguments) {
  const Options options(place_usage(), arguments);
  if (options.helped()) return 0;
  std::ignore = options.operands(0, 0);
  options.exclude("held-out", "held-out-share");
  catch_interrupts();
  const std::string topology = options.required("topology", "dgx-h100");
  PlaceRequest request{UnresolvedConfig::parse("", "switchyard place", {}),
                       loads_named(options.required("loads", "counts.csv")),
                       loads_named(options.text("held-out")),
                       options.value("held-out-share", "0.25").number(0, 0.9),
                       0,
                       options.has("fill")};
  const std::vector<std::string> loads = options.all("loads");
  std::ranges::transform(std::span(loads).subspan(1), std::back_inserter(request.more_loads),
                         loads_named);
  if (options.has("drift")) request.drift = options.share("drift");
  const std::string output = options.required("output", "placement.json");
  check_output(output, options.has("force"));
  const std::int32_t all = load_topology(topology).devices();
  if (options.has("devices")) request.devices = options.count("devices", all);
  request.unresolved.set("topology=" + Node{topology}.toml());
  for (const std::string& assignment : options.all("set")) request.unresolved.set(assignment);
  if (options.has("replica"))
    request.unresolved.set(Node{options.text("replica"), "placement.replica", "--replica"});
  for (const auto& [flag, key] : {std::pair("slots", "placement.slots"),
                                  std::pair("expert-groups", "placement.expert_groups")}) {
    if (options.has(flag))
      request.unresolved.set(
          Node{options.value(flag, "").integer(1, 1 << 20), key, "--" + std::string(flag)});
  }

  Transport alone;
  const PlaceStudy study =
      study_placement(request, Job(alone, options.threads(), {}, {}).threads());
  write_text(output,
             to_phy2log({study.tables, study.experiment.settings.devices, study.dense_layers,
                         shown_value(study.experiment.settings, "placement.replica"),
                         study.dense_layers.empty() ? dense_layers_around(study.experiment.settings)
                                                    : std::vector<std::int64_t>()}),
             options.has("force"));
  if (!options.has("json")) {
    fmt::print("{}", study_text(study, output));
    return 0;
  }
  fmt::print("{}\n", dump({{"file", output},
                           {"devices", study.experiment.settings.devices},
                           {"slots", study.tables.front().experts.size()},
                           {"objective", study.for_time ? "time" : "load"},
                           {"replica", shown_value(study.experiment.settings, "placement.replica")},
                           {"windows", study.windows},
                           {"seen", trial_json(study.seen)},
                           {"held_out", study.held_out ? trial_json(*study.held_out) : Json()},
                           {"notes", study.notes}},
                          2));
  return 0;
}

}  // namespace switchyard::cli
