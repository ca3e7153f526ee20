#include "analysis/figures.h"

#include <fmt/core.h>

#include <cmath>

#include "core/error.h"
#include "formats/json_output.h"
#include "sources/sources.h"

namespace switchyard {

namespace {

Json json_of(std::span<const Named> values) {
  Json object = Json::object();
  for (const Named& named : values) object[named.name] = named.value;
  return object;
}

void add_timing(const Timing& timing, Json& run) {
  run["measured_steps"] = timing.steps;
  run["measured_includes_warmup"] = timing.includes_warmup;
  run["measured_step_seconds"] = timing.step_seconds;
  run["measured_wait_share"] = timing.wait_share;
  run["measured_bytes"] = timing.bytes;
  run["measured_bytes_per_second"] = timing.bytes_per_second;
  run["measured_phase_seconds"] = json_of(timing.phase_seconds);
  run["measured_slow_ranks"] = Json::array();
  run["measured_more_work_ranks"] = Json::array();
  for (std::size_t r = 0; r < timing.ranks.size(); ++r) {
    const RankFinding& rank = timing.ranks[r];
    if (rank.slow) run["measured_slow_ranks"].push_back(r);
    if (rank.more_work) run["measured_more_work_ranks"].push_back(r);
    run["measured_ranks"].push_back({{"rank", r},
                                     {"host", timing.hosts[r]},
                                     {"devices", timing.devices[r]},
                                     {"rows", rank.mean.rows},
                                     {"busy_seconds", rank.mean.seconds - rank.mean.wait_seconds},
                                     {"wait_seconds", rank.mean.wait_seconds},
                                     {"seconds_per_row", rank.seconds_per_row},
                                     {"slowdown", rank.slowdown},
                                     {"more_work", rank.more_work},
                                     {"slow", rank.slow}});
  }
}

void add_modelled(const Modelled& modelled, Json& run) {
  run["modelled_step_seconds"] = modelled.step_seconds;
  run["modelled_step_low_seconds"] = modelled.step().low();
  run["modelled_step_high_seconds"] = modelled.step().high();
  run["modelled_part_seconds"] = json_of(modelled.part_seconds);
  run["modelled_phase_seconds"] = json_of(modelled.phase_seconds);
  const auto add_ranges = [&](const std::string& name, std::span<const Named> all, auto estimate) {
    for (const Named& one : all) {
      run[name + "_low_seconds"][one.name] = (modelled.*estimate)(one).low();
      run[name + "_high_seconds"][one.name] = (modelled.*estimate)(one).high();
    }
  };
  add_ranges("modelled_part", modelled.part_seconds, &Modelled::part);
  add_ranges("modelled_phase", modelled.phase_seconds, &Modelled::phase);
  run["modelled_library"] = modelled.library;
  run["modelled_compute_basis"] = modelled.compute_basis.kind;
  run["modelled_basis"] = modelled.basis.kind;
  run["modelled_basis_reason"] = modelled.basis.reason;
  run["modelled_slice"] = modelled.slice;
  run["modelled_critical_device"] = modelled.critical_device;
  run["modelled_critical_layer"] = modelled.critical_layer;
  run["modelled_critical_expert"] = modelled.critical_expert;
  run["modelled_critical_link"] = modelled.critical_link;
  const FullModelStep& full = modelled.full;
  run["modelled_whole"] = {{"parameters", full.parameters},
                           {"devices", modelled.full_devices},
                           {"step_seconds", full.step_seconds},
                           {"step_low_seconds", full.step().low()},
                           {"step_high_seconds", full.step().high()},
                           {"tokens_per_second", full.tokens_per_second()},
                           {"low_tokens_per_second", full.step().dividing(full.tokens).low()},
                           {"high_tokens_per_second", full.step().dividing(full.tokens).high()},
                           {"all_to_all_share", full.all_to_all_share()},
                           {"weight_bytes", full.weights},
                           {"gradient_bytes", full.gradients},
                           {"optimizer_bytes", full.optimizer},
                           {"activation_bytes", full.activations},
                           {"training_bytes", full.training_bytes()},
                           {"weights_fit", full.weights <= modelled.device_memory},
                           {"training_fits", full.training_bytes() <= modelled.device_memory},
                           {"tokens_per_second_per_device", modelled.tokens_per_device()},
                           {"flops_per_second_per_device", modelled.flops_per_device()},
                           {"mfu", modelled.mfu()},
                           {"even_step_seconds", full.even_step_seconds},
                           {"routing_cost", full.step_seconds / full.even_step_seconds},
                           {"kv_cache_bytes", full.kv_cache},
                           {"memory_bytes", full.bytes()},
                           {"device_bytes", modelled.device_memory},
                           {"fits", full.bytes() <= modelled.device_memory},
                           {"overflow_chance", full.overflow_chance},
                           {"largest_batch", full.largest_batch}};
  if (full.stages.empty()) return;
  for (std::size_t i = 0; i < full.parts.size(); ++i)
    run["modelled_whole_part_seconds"][std::string(kJobPartNames[i])] = full.parts[i];
  for (std::size_t i = 0; i < full.turns.size(); ++i)
    run["modelled_whole_turn_seconds"][std::string(kActivityNames[i])] = full.turns[i];
  for (const StageMemory& stage : full.stages) {
    for (std::size_t i = 0; i < kMemoryPartNames.size(); ++i)
      run["modelled_whole_stage_bytes"][std::string(kMemoryPartNames[i])].push_back(
          stage.parts()[i]);
  }
}

void add_inference(const Inference& inference, Json& run) {
  run["infer_loss"] = inference.all.loss;
  run["dropless_loss"] = inference.all.dropless_loss;
  run["divergence"] = inference.all.divergence;
  for (const Quality& one : inference.domains) {
    run["domain_targets"][one.domain] = std::llround(one.targets);
    run["domain_infer_loss"][one.domain] = one.loss;
    run["domain_dropless_loss"][one.domain] = one.dropless_loss;
    run["domain_divergence"][one.domain] = one.divergence;
  }
}

void add_training(const Training& training, Json& run) {
  run["parameters"] = static_cast<std::int64_t>(training.parameters);
  run["checkpoint"] = training.checkpoint.empty() ? Json() : Json(training.checkpoint);
  run["diverged"] = training.diverged;
  run["train_loss"] = training.loss;
  run["teacher_divergence"] = training.teacher_divergence;
  run["routing_entropy"] = training.entropy;
  run["dead_experts"] = training.dead_experts;
  run["validation_loss"] = training.validation_loss;
  run["validation_domain_loss"] = json_of(training.domain_loss);
  run["domain_bits"] = training.domain_bits;
  run["unused_experts"] = training.unused_experts;
}

void add_trained(const TrainedModel& trained, Json& run) {
  run["trained_steps"] = trained.steps;
  run["trained_validation_loss"] = trained.validation_loss;
  run["trained"] = Json::object();
  for (const Node& setting : trained.settings) run["trained"][setting.key] = as_json(setting);
}

Json json_of(const Summary& s) {
  Json settings;
  for (const Setting& setting : settings_in({&s.settings})) {
    const auto value = setting.get(s.settings);
    for (const std::string& key : {setting.key, preferred_name(setting.key)})
      settings[key] = value ? as_json(*value) : Json();
  }
  Json run = {{"file", s.file},
              {"routing_source", describe_source(s.settings)},
              {"untrained_gate", s.settings.has_untrained_gate()},
              {"steps_done", s.steps_done},
              {"drop_rate", s.drop_rate},
              {"unserved_rate", s.unserved_rate},
              {"choices_per_token", s.choices_per_token},
              {"zero_expert_rate", s.zero_expert_rate},
              {"router_loss", s.router_loss},
              {"reroute_rate", s.reroute_rate},
              {"slots", s.slots},
              {"effective_factor", s.effective_factor},
              {"expert_imbalance", s.expert_imbalance},
              {"device_imbalance", s.device_imbalance},
              {"balance_local", s.balance_local},
              {"balance_global", s.balance_global},
              {"dispatch_bytes", s.dispatch_bytes},
              {"combine_bytes", s.combine_bytes},
              {"index_bytes", s.index_bytes},
              {"padding_share", s.padding_share},
              {"tier_bytes", json_of(s.tier_bytes)},
              {"ranks", s.ranks},
              {"threads", s.threads},
              {"instruction_set", s.instruction_set}};
  if (!s.gpu.empty()) run["gpu"] = s.gpu;
  // As text, which no reader rounds to a double.
  if (s.checksum) run["checksum"] = fmt::format("0x{:016x}", *s.checksum);
  if (s.inference) add_inference(*s.inference, run);
  if (s.training) add_training(*s.training, run);
  if (s.trained) add_trained(*s.trained, run);
  if (s.modelled) add_modelled(*s.modelled, run);
  if (s.timing) add_timing(*s.timing, run);
  run["notes"] = s.notes;
  run["settings"] = settings;
  return run;
}

std::string cell(const Json& value) {
  if (!value.is_string() && !value.is_array()) {
    const std::string number = dump(value);
    return number == "null" ? "" : number;
  }
  std::string text = value.is_string() ? value.get<std::string>() : dump(value);
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, 1, '\'');
  if (text.find_first_of(",;\"\n\r\t") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

Json flattened(const Json& run) {
  Json flat;
  for (const auto& [key, value] : run.items()) {
    if (value.is_object()) {
      const std::string prefix = key == "settings" ? "" : key + '.';
      for (const auto& [inner, item] : value.items()) flat[prefix + inner] = item;
    } else if (key != "measured_ranks") {
      flat[key] = value;
    }
  }
  return flat;
}

}  // namespace

std::string to_json(std::span<const Summary> runs) {
  Json list = Json::array();
  for (const Summary& run : runs) list.push_back(json_of(run));
  return dump(list, 2) + '\n';
}

std::string ranking_json(std::span<const Summary> runs) {
  const std::vector<Estimate> ratios = steps_over_fastest(runs);
  Json list = Json::array();
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const Estimate& ratio = ratios[i];
    list.push_back({{"file", runs[i].file},
                    {"modelled_step_over_fastest", ratio.value},
                    {"low", ratio.low()},
                    {"high", ratio.high()},
                    {"told_apart", std::isnan(ratio.low()) ? Json() : Json(tells_apart(ratio))}});
  }
  return dump(list, 2) + '\n';
}

std::string to_csv(std::span<const Summary> runs) {
  std::vector<Json> rows;
  Json header = Json::object();  // keeps the order in which columns first appear
  for (const Summary& run : runs) {
    rows.push_back(flattened(json_of(run)));
    for (const auto& column : rows.back().items()) header[column.key()] = column.key();
  }
  rows.insert(rows.begin(), header);
  std::string text;
  for (const Json& row : rows) {
    std::vector<std::string> cells;
    for (const auto& column : header.items())
      cells.push_back(cell(row.value(column.key(), Json())));
    text += joined(cells, ",") + '\n';
  }
  return text;
}

}  // namespace switchyard
