#include <fmt/core.h>

#include <cmath>

#include "core/error.h"
#include "render/phrases.h"
#include "render/summary_text.h"

namespace switchyard {
namespace {

std::vector<Row> parts_of(const Modelled& modelled) {
  constexpr std::array kMeanings = {"compute alone, if all devices had the mean load",
                                    "the further compute of the busiest devices",
                                    "exchanges, and waiting for them",
                                    "sending and computing empty slots",
                                    "slow devices, degraded links and random delays",
                                    "the gradient all-reduce, after the backward pass",
                                    "bringing experts to their new devices"};
  std::vector<Row> rows = {{"", "", "80% range"}};
  for (std::size_t i = 0; i < modelled.part_seconds.size(); ++i) {
    const Named& part = modelled.part_seconds[i];
    if ((part.name == "moving" || part.name == "gradients") && part.value == 0) continue;
    rows.push_back({part.name, seconds(part.value), range_text(modelled.part(part), seconds),
                    percent(part.value / modelled.step_seconds), kMeanings.at(i)});
  }
  rows.push_back(
      {"the step", seconds(modelled.step_seconds), range_text(modelled.step(), seconds)});
  return rows;
}

std::vector<Row> critical_of(const Modelled& modelled) {
  const auto how_often = [](double share) {
    return share < 1 ? fmt::format(", in {:.3g}% of the layers and steps", 100 * share) : "";
  };
  return {{"critical device", fmt::format("{} computes longest{}", modelled.critical_device,
                                          how_often(modelled.critical_device_share))},
          {"critical expert", modelled.critical_expert < 0
                                  ? "none"
                                  : fmt::format("{} of layer {} is that device's busiest",
                                                modelled.critical_expert, modelled.critical_layer)},
          {"critical link", modelled.critical_link + how_often(modelled.critical_link_share)},
          {"network", fmt::format("{}: {}", modelled.basis.kind, modelled.basis.reason)},
          {"compute",
           fmt::format("{}: {}", modelled.compute_basis.kind, modelled.compute_basis.reason)}};
}

std::string whole_section(const Settings& s, const Modelled& modelled) {
  const FullModelStep& full = modelled.full;
  const std::int32_t stages = s.whole.layout.pipeline_stages;
  const Estimate rate = modelled.full_step().dividing(full.tokens);
  std::vector<Row> rows = {
      {"tokens a second", format_count(full.tokens_per_second()),
       fmt::format(
           "{}on {}{}{}, {}",
           std::isnan(rate.low()) ? "" : fmt::format("({}) ", range_text(rate, format_count)),
           counted(modelled.full_devices, "device"),
           stages > 1 ? fmt::format(" in {} stages", stages) : "",
           modelled.full_devices > modelled.topology_devices ? " (more than the topology has)" : "",
           passes_text(s))},
      {"all-to-all", percent(full.all_to_all_share()),
       "of a step of " + with_range(modelled.full_step(), seconds) +
           ", on the device that spends longest on it"},
      {"weights a device", bytes(full.weights), "of its " + bytes(modelled.device_memory)},
      {"to train", bytes(full.training_bytes()),
       fmt::format("with gradients {}, optimiser {}, activations {}", bytes(full.gradients),
                   bytes(full.optimizer), bytes(full.activations))}};
  const std::string warning = memory_warning(modelled);
  return fmt::format(
      "\nThe full model, scaled up: {} parameters in {} MoE, {} dense and {}\n{}{}"
      "  Left out: tensor parallelism, the key-value cache, recomputation, the optimiser's "
      "update,\n"
      "  transfers between stages, and overlap of one layer with another.\n",
      format_count(full.parameters), s.whole.moe_layers, s.whole.dense_layers,
      counted(s.whole.attention_layers, "attention layer"), columns(rows, "lrl"),
      warning.empty() ? "" : fmt::format("  Warning: {}.\n", warning));
}

}  // namespace

std::string describe_modelled(const Summary& run, const Modelled& modelled) {
  const Settings& s = run.settings;
  std::vector<Row> phases;
  for (const Named& phase : modelled.phase_seconds) {
    if (phase.value > 0)
      phases.push_back(
          {phase.name, seconds(phase.value), range_text(modelled.phase(phase), seconds)});
  }
  return fmt::format("\nModelled time a step{} on {}{}, {} ({} model{})\n{}{}",
                     s.has_model() ? " of the MoE layers" : "", printable(run.topology),
                     modelled.library.empty() ? "" : " with " + printable(modelled.library),
                     passes_text(s), value_of(s, "cost.network"),
                     s.cost.chunks > 1 ? fmt::format(", {} chunks", s.cost.chunks) : "",
                     columns(parts_of(modelled), "lrrrl"), columns(critical_of(modelled), "l")) +
         "\nModelled time a step of the mean device\n" + columns(phases, "lr") +
         whole_section(s, modelled);
}

}  // namespace switchyard
