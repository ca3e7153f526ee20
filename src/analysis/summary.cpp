#include "analysis/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "analysis/cost_summary.h"
#include "analysis/inference_summary.h"
#include "analysis/training_summary.h"
#include "config/unresolved.h"
#include "core/blocks.h"
#include "core/error.h"
#include "core/numbers.h"
#include "store/series.h"
#include "topology/file.h"

namespace switchyard {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

void read_routing(const Result& result, Summary& summary) {
  double asked = 0;
  std::vector<double> by_expert;
  for_each_pass(result, "routing/demand", [&](std::span<const double> demand) {
    asked += total(demand);
    by_expert.push_back(
        ratio(std::ranges::max(demand) * static_cast<double>(demand.size()), total(demand)));
  });
  double kept = 0;
  std::vector<double> by_device;
  const std::vector<double> busiest = finished(result, "routing/busiest_load");
  for_each_pass(result, "routing/kept", [&](std::span<const double> served) {
    kept += total(served);
    by_device.push_back(
        ratio(busiest.at(by_device.size()) * summary.settings.devices, total(served)));
  });
  summary.drop_rate = ratio(asked - kept, asked);
  summary.reroute_rate = ratio(total(finished(result, "routing/rerouted")), asked);
  const double tokens = total(finished(result, "routing/tokens"));
  summary.unserved_rate = ratio(total(finished(result, "routing/unserved")), tokens);
  summary.choices_per_token = ratio(asked, tokens);
  if (result.has("routing/zero_choices")) {
    const double zero = total(finished(result, "routing/zero_choices"));
    summary.zero_expert_rate = ratio(zero, zero + asked);
  }
  if (result.has("balance/router_loss"))
    summary.router_loss = mean(finished(result, "balance/router_loss"));
  summary.expert_imbalance = mean(by_expert);
  summary.device_imbalance = mean(by_device);
  const std::vector<double> slots = finished(result, "routing/slots");
  summary.slots = mean(slots);
  summary.slots_differ = std::ranges::adjacent_find(slots, std::not_equal_to()) != slots.end();
  summary.effective_factor = mean(finished(result, "routing/effective_factor"));
  summary.balance_local = mean(finished(result, "balance/local"));
  summary.balance_global = mean(finished(result, "balance/global"));
}

void read_traffic(const Result& result, Summary& summary) {
  const std::vector<std::string> tiers = result.labels("traffic/tier");
  std::vector<double> sums(tiers.size());
  for_each_pass(result, "traffic/tier_bytes", [&](std::span<const double> bytes) {
    for (std::size_t i = 0; i < bytes.size(); ++i) sums.at(i) += bytes[i];
  });
  const auto passes = static_cast<double>(result.steps_done() * summary.settings.model.layers);
  for (std::size_t i = 0; i < tiers.size(); ++i) {
    summary.tier_bytes.push_back({tiers[i], ratio(sums[i], passes)});
  }
  const double leaving = total(std::span(sums).subspan(1));
  summary.dispatch_bytes = ratio(leaving, passes);
  summary.combine_bytes = mean(finished(result, "traffic/combine_bytes"));
  summary.index_bytes = mean(finished(result, "traffic/index_bytes"));
  summary.padding_share =
      passes > 0 ? total(finished(result, "traffic/padding_bytes")) / std::max(1.0, leaving) : kNaN;
}

/// Adds one step to `timing`'s sums, and returns what each rank did in it.
std::vector<RankStep> read_step(const Result& result, std::int64_t step, Timing& timing) {
  const auto seconds = result.read_at<double>("measured/seconds", {step});
  const auto bytes = result.read_at<double>("measured/bytes", {step});
  const auto rows = result.read_at<double>("measured/rows", {step});
  const auto passes = result.read_at<double>("measured/weight_passes", {step});
  // A resumed run may have fewer ranks than the axis.
  const auto axis = static_cast<std::size_t>(result.shape("measured/rank").at(0));
  std::vector<RankStep> ranks(timing.hosts.size());
  for (std::size_t at = 0; at < rows.size(); ++at) {
    if (at % axis >= ranks.size()) continue;
    RankStep& rank = ranks[at % axis];
    timing.bytes += bytes.at(at);
    rank.rows += rows[at];
    rank.weight_passes += passes.at(at);
    for (std::size_t p = 0; p < timing.phase_seconds.size(); ++p) {
      Named& phase = timing.phase_seconds[p];
      const double time = seconds.at(at * timing.phase_seconds.size() + p);
      phase.value += time;
      rank.seconds += time;
      if (phase.name == "wait") rank.wait_seconds += time;
      if (phase.name.ends_with("experts")) rank.expert_seconds += time;
    }
  }
  return ranks;
}

/// A step after experts have moved runs in fresh memory, as a warm-up does.
std::vector<std::int64_t> warm_steps(const Result& result, Timing& timing) {
  std::vector<std::int64_t> all(result.steps_done() - timing.first_step);
  std::iota(all.begin(), all.end(), timing.first_step);
  if (!result.has("placement/moved_bytes")) return all;
  std::vector<std::int64_t> warm = all;
  std::erase_if(warm, [&](std::int64_t step) {
    return total(steps_of(result, "placement/moved_bytes", step, 1)) > 0;
  });
  timing.includes_warmup = timing.includes_warmup || warm.empty();
  return warm.empty() ? all : warm;
}

std::optional<Timing> read_timing(const Result& result, const Settings& settings) {
  // Steps from before a resume ran in other processes, perhaps on other hosts.
  const std::int64_t started = result.integer("first_step").value_or(0);
  if (settings.mode == Mode::plan || result.steps_done() <= started) return std::nullopt;
  Timing timing;
  timing.includes_warmup = started + settings.execute.warmup_steps >= result.steps_done();
  timing.first_step = started + (timing.includes_warmup ? 0 : settings.execute.warmup_steps);
  timing.hosts = split(result.required("hosts"), ',');
  const Blocks hosting{settings.devices, static_cast<std::int32_t>(timing.hosts.size())};
  for (std::int32_t r = 0; r < hosting.parts; ++r) timing.devices.push_back(hosting.size(r));
  for (const std::string& name : result.labels("measured/phase"))
    timing.phase_seconds.push_back({name});

  std::vector<std::vector<RankStep>> steps;
  std::vector<double> wholes;
  const std::vector<std::int64_t> warm = warm_steps(result, timing);
  for (const std::int64_t step : warm) {
    steps.push_back(read_step(result, step, timing));
    wholes.push_back(steps_of(result, "measured/step_seconds", step, 1).at(0));
  }
  timing.first_step = warm.front();
  timing.steps = std::ssize(steps);
  timing.ranks = judge_ranks(steps, timing.devices, settings.execute.backward ? 3 : 1);
  timing.step_seconds = mean(wholes);

  double all = 0;
  double transfer = 0;
  for (Named& phase : timing.phase_seconds) {
    all += phase.value;
    if (phase.name == "wait") timing.wait_share = phase.value;
    if (phase.name.ends_with("dispatch") || phase.name.ends_with("combine"))
      transfer += phase.value;
    phase.value /= static_cast<double>(timing.steps * hosting.parts);
  }
  timing.wait_share = ratio(timing.wait_share, all);
  // With overlap, the exchanges' phases hold only a part of their time.
  timing.bytes_per_second =
      timing.bytes > 0 && !settings.execute.overlaps() ? ratio(timing.bytes, transfer) : kNaN;
  timing.bytes /= static_cast<double>(timing.steps);
  return timing;
}

/// Orders runs by their settings, numbers as numbers.
std::vector<std::pair<std::string, double>> sort_key(const Summary& run) {
  std::vector<std::pair<std::string, double>> key;
  for (const Setting& setting : settings_in({&run.settings})) {
    const auto value = setting.get(run.settings);
    const bool numeric = value && (value->is<double>() || value->is<std::int64_t>());
    key.emplace_back(numeric || !value ? "" : value->bare(),
                     numeric ? value->number(-1e300, 1e300) : 0);
  }
  return key;
}

}  // namespace

Summary summarize(const std::filesystem::path& result_path) {
  const Result result(result_path);
  Summary summary;
  summary.file = result_path.string();
  summary.settings = settings_of(result);
  summary.derived = derived_keys(result);
  const Topology topology = parse_topology(result.required("topology"), summary.file);
  summary.topology = topology.name;
  summary.steps_done = result.steps_done();
  if (summary.steps_done < 0 || summary.steps_done > summary.settings.steps) {
    refuse("{}: is damaged: steps_done is {}, of {}", summary.file, summary.steps_done,
           summary.settings.steps);
  }
  summary.ranks = result.integer("ranks").value_or(1);
  summary.threads = result.integer("threads").value_or(1);
  summary.instruction_set = result.required("instruction_set");
  summary.gpu = result.text("gpu").value_or("");
  summary.notes = split(result.required("notes"), '\n');
  read_routing(result, summary);
  read_traffic(result, summary);
  if (summary.steps_done > 0 && result.has("execute/checksum")) {
    summary.checksum =
        result.read_at<std::int64_t>("execute/checksum", {summary.steps_done - 1}).at(0);
  }
  if (summary.steps_done > 0) summary.modelled = read_modelled(result, topology, summary);
  if (summary.modelled && !result.stores_full_model()) {
    summary.notes.emplace_back(
        "this result is of format 1, which did not store the full model's figures, so they were "
        "estimated afresh with this version's cost model");
  }
  if (summary.settings.mode == Mode::train)
    summary.training = read_training(result, summary.settings);
  if (summary.settings.mode == Mode::infer) summary.inference = read_inference(result);
  summary.trained = read_trained_model(result);
  if (const auto cause = result.divergence()) summary.notes.push_back(*cause);
  summary.timing = read_timing(result, summary.settings);
  if (summary.timing && result.integer("oversubscribed") == 1) {
    summary.notes.emplace_back(
        "there were more threads than cores, so measured times include waiting for a core");
  }
  return summary;
}

std::vector<Summary> summarize_folder(const std::filesystem::path& folder) {
  std::vector<std::pair<decltype(sort_key({})), Summary>> found;
  for (const std::filesystem::directory_entry& entry :
       std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() != ".h5" || !entry.is_regular_file() || !is_result(entry))
      continue;
    Summary run = summarize(entry.path());
    found.emplace_back(sort_key(run), run);
  }
  if (found.empty())
    refuse("{}: holds no results (.h5 files from `run` or `sweep`)", folder.string());
  std::ranges::sort(found, {},
                    [](const auto& run) { return std::tie(run.first, run.second.file); });
  std::vector<Summary> runs;
  runs.reserve(found.size());
  for (auto& run : found) runs.push_back(std::move(run.second));
  return runs;
}

}  // namespace switchyard
