#include <fmt/core.h>

#include <cmath>

#include "render/phrases.h"
#include "render/summary_text.h"

namespace switchyard {
namespace {

std::vector<Row> speed_rows(const Settings& s, const Modelled& modelled) {
  const FullModelStep& full = modelled.full;
  const Estimate rate = full.step().dividing(full.tokens);
  const auto ranged = [](const Estimate& estimate, std::string (*format)(double)) {
    return std::isnan(estimate.low()) ? "" : fmt::format("({}) ", range_text(estimate, format));
  };
  const std::int32_t stages = s.whole.layout.pipeline_stages;
  const bool decodes = s.workload == Workload::decode;
  std::vector<Row> rows = {
      {step_name(s), seconds(full.step_seconds),
       ranged(full.step(), seconds) +
           fmt::format("for {} {}", format_count(full.tokens), decodes ? "sequences" : "tokens")},
      {"tokens a second", format_count(full.tokens_per_second()),
       fmt::format(
           "{}on {}{}{}, {}", ranged(rate, format_count), counted(modelled.full_devices, "device"),
           stages > 1 ? fmt::format(" in {} stages", stages) : "",
           modelled.full_devices > modelled.topology_devices ? " (more than the topology has)" : "",
           passes_text(s))},
      {"  a device", with_commas(std::llround(modelled.tokens_per_device())),
       std::isnan(full.flops) ? ""
                              : fmt::format("at {:.3g} TFLOP/s, an MFU of {:.1f}% in {}",
                                            modelled.flops_per_device() / 1e12,
                                            100 * modelled.mfu(), value_of(s, "model.precision"))}};
  if (!std::isnan(full.even_step_seconds) && s.model.experts > 1) {
    rows.push_back(
        {"routing costs", routing_cost_text(full),
         fmt::format("beside {} for the same job forced even", seconds(full.even_step_seconds))});
  }
  rows.push_back({"all-to-all", percent(full.all_to_all_share()),
                  "of the step, on the device that spends longest on it"});
  return rows;
}

std::vector<Row> memory_rows(const Settings& s, const Modelled& modelled) {
  const FullModelStep& full = modelled.full;
  std::vector<Row> rows = {
      {"weights a device", bytes(full.weights), "of its " + bytes(modelled.device_memory)}};
  if (serves(s.workload)) {
    rows.push_back({"to serve", bytes(full.bytes()),
                    fmt::format("with KV cache {}, activations {}", bytes(full.kv_cache),
                                bytes(full.activations))});
  } else {
    rows.push_back(
        {"to train", bytes(full.training_bytes()),
         fmt::format("with gradients {}, optimiser {}, activations {}", bytes(full.gradients),
                     bytes(full.optimizer), bytes(full.activations))});
  }
  if (!std::isnan(full.largest_batch))
    rows.push_back(
        {"largest batch", fmt::format("{:.6g}", full.largest_batch), "sequences a device fit"});
  if (full.overflow_chance > 1e-6 && full.bytes() <= modelled.device_memory)
    rows.push_back(
        {"overflow", percent(full.overflow_chance), "of steps need more than some device has"});
  return rows;
}

std::string parts_text(const FullModelStep& full) {
  constexpr std::array<const char*, kJobPartNames.size()> kMeanings = {
      "kernels, under even routing",
      "dispatch and combine",
      "collectives of tensor and expert-tensor parallelism",
      "keys and values on their way round",
      "activations between stages",
      "gradients and weights",
      "its update",
      "waiting for other stages",
      "launching kernels",
      "what this routing adds to all of those",
      "slow devices, slow links and random delays",
      "bringing experts to their new devices"};
  std::vector<Row> rows;
  for (std::size_t i = 0; i < full.parts.size(); ++i) {
    if (!(std::abs(full.parts[i]) > 5e-5 * full.step_seconds)) continue;
    rows.push_back({std::string(kJobPartNames[i]),
                    (full.parts[i] < 0 ? "-" : "") + seconds(std::abs(full.parts[i])),
                    percent(full.parts[i] / full.step_seconds), kMeanings[i]});
  }
  return "\nWhere the time goes on the mean stage; a transfer counts while no compute hides it\n" +
         columns(rows, "lrrl") +
         (full.parts[JobPart::host] > 0.2 * full.step_seconds
              ? "  The host holds the devices up. Try software.cuda_graphs, a fused "
                "exchange.library or a\n  larger batch.\n"
              : "");
}

std::string stages_text(const Settings& s, const FullModelStep& full) {
  constexpr std::size_t kMostShown = 8;
  if (full.stages.size() < 2) return "";
  const bool serving = serves(s.workload);
  std::vector<Row> rows = {
      serving ? Row{"stage", "weights", "activations", "KV cache", "in all"}
              : Row{"stage", "weights", "gradients", "optimiser", "activations", "in all"}};
  const double most = std::ranges::max(full.stages, {}, &StageMemory::total).total();
  bool has_fullest = false;
  for (std::size_t i = 0; i < full.stages.size(); ++i) {
    const StageMemory& own = full.stages[i];
    const bool fullest = own.total() == most && !std::exchange(has_fullest, true);
    if (full.stages.size() > kMostShown && i > 1 && i + 2 < full.stages.size() && !fullest) {
      if (rows.back().front() != "…") rows.push_back({"…"});
      continue;
    }
    rows.push_back(serving ? Row{std::to_string(i), bytes(own.weights), bytes(own.activations),
                                 bytes(own.kv_cache)}
                           : Row{std::to_string(i), bytes(own.weights), bytes(own.gradients),
                                 bytes(own.optimizer), bytes(own.activations)});
    rows.back().push_back(bytes(own.total()));
  }
  return "\nMemory on each stage's fullest device\n" + columns(rows, "r");
}

}  // namespace

std::string describe_job(const Settings& s, const Modelled& modelled) {
  const FullModelStep& full = modelled.full;
  std::vector<Row> rows = speed_rows(s, modelled);
  std::ranges::move(memory_rows(s, modelled), std::back_inserter(rows));
  const std::string warning = memory_warning(s, modelled);
  const std::string text = fmt::format(
      "\n{}: {} parameters in {} MoE, {} dense and {}\n{}{}",
      s.has_workload() ? "The job, as modelled" : "The full model, scaled up",
      format_count(full.parameters),
      s.model.experts == 1 && s.has_workload() ? 0 : s.whole.moe_layers,
      s.whole.dense_layers + (s.model.experts == 1 && s.has_workload() ? s.whole.moe_layers : 0),
      counted(s.whole.attention_layers, "attention layer"), columns(rows, "lrl"),
      warning.empty() ? "" : fmt::format("  Warning: {}.\n", warning));
  if (!s.has_workload())
    return text + "  For tensor parallelism, the host's time or a KV cache, set workload.\n";
  return text + parts_text(full) + stages_text(s, full);
}

}  // namespace switchyard
