#include "render/phrases.h"

#include <fmt/format.h>

#include <cmath>

#include "core/error.h"
#include "sources/sources.h"

namespace switchyard {
namespace {

constexpr const char* kUntrained =
    "the gate is untrained: its drops and imbalance are not those of a trained model";

template <class Format>
std::string figure(double value, Format format) {
  return std::isnan(value) ? "-" : format(value);
}

std::string capacity_text(const Summary& run) {
  const Settings& s = run.settings;
  if (s.capacity.dropless()) return "dropless";
  const std::string how = s.capacity.slots > 0
                              ? "slots given outright"
                              : fmt::format("factor {}, rule {}", value_of(s, "capacity.factor"),
                                            value_of(s, "capacity.rule"));
  return fmt::format("{}, scope {}, priority {}", how, value_of(s, "capacity.scope"),
                     value_of(s, "capacity.priority"));
}

std::string balance_text(const Settings& s) {
  std::string text =
      s.balance.method == BalanceMethod::loss
          ? fmt::format("{} auxiliary loss, weight {}", s.balance.scope, s.balance.weight)
          : value_of(s, "balance.method");
  if (s.routing.gate.pool.size != 0) text += "; document pools, " + value_of(s, "routing.pool");
  if (s.routing.domain_steps > 0)
    text += fmt::format("; routing by domain for {} steps", value_of(s, "routing.domain_steps"));
  return text;
}

}  // namespace

std::string percent(double share) {
  return figure(share, [](double x) {
    // A rare drop must not read as none.
    return x > 0 && x < 5e-5 ? std::string("<0.01%") : fmt::format("{:.2f}%", 100 * x);
  });
}
std::string decimal(double value) {
  return figure(value, [](double x) { return fmt::format("{:.2f}", x); });
}
std::string nats(double value) {
  return figure(value, [](double x) { return fmt::format("{:.3f}", x); });
}

std::vector<std::pair<std::string, std::string>> quality_cells(const Quality& q) {
  // Adding 0 takes the sign off what rounds to nothing.
  const auto small = [](double x) { return nats(std::round(1000 * x) / 1000 + 0.0); };
  return {{"loss", nats(q.loss)},
          {"perplexity", decimal(std::exp(q.loss))},
          {"dropless loss", nats(q.dropless_loss)},
          {"added", small(q.loss - q.dropless_loss)},
          {"KL divergence", small(q.divergence)}};
}

std::string times(double value) { return std::isnan(value) ? "-" : decimal(value) + "×"; }
std::string bytes(double value) { return figure(value, format_bytes); }
std::string seconds(double value) { return figure(value, format_seconds); }
std::string rate(double value) { return std::isnan(value) ? "-" : bytes(value) + "/s"; }

std::vector<Row> specialisation_rows(std::span<const double> bits, std::span<const double> unused,
                                     std::size_t domains) {
  return {{"bits of domain", fmt::format("{:.2f} by layer, of at most {:.2f}", fmt::join(bits, " "),
                                         std::log2(domains))},
          {"unused experts", fmt::format("{} by layer", fmt::join(unused, " "))}};
}

std::string memory_warning(const Settings& s, const Modelled& modelled) {
  const FullModelStep& full = modelled.full;
  const std::string memory = bytes(modelled.device_memory);
  if (full.weights > modelled.device_memory) {
    return fmt::format(
        "the full model does not fit a device's {}, even without training; raise parallel.pipeline "
        "or parallel.expert",
        memory);
  }
  if (full.bytes() <= modelled.device_memory) return "";
  if (serves(s.workload)) {
    return fmt::format(
        "this batch does not fit a device's {}; lower it, or set batch.cache_precision = \"fp8\"",
        memory);
  }
  return fmt::format(
      "training the full model does not fit a device's {}; set parallel.recompute, raise "
      "parallel.pipeline or whole.sharding, or lower {}",
      memory, s.has_workload() ? "batch.micro_batch" : "batch.tokens_per_device");
}

std::string layout_text(const Settings& s) {
  const JobLayout& layout = s.whole.layout;
  const std::int64_t stage = s.job_devices() / layout.pipeline_stages;
  std::vector<std::string> sizes;
  for (const auto& [name, size] : std::initializer_list<std::pair<const char*, std::int64_t>>{
           {"TP", layout.tensor},
           {"CP", layout.context},
           {"PP", layout.pipeline_stages},
           {"VPP", layout.virtual_stages},
           {"DP", stage / layout.tensor / layout.context},
           {"EP", s.placement.ep_size},
           {"ETP", layout.expert_tensor}}) {
    if (size > 1) sizes.push_back(fmt::format("{} {}", name, size));
  }
  return sizes.empty() ? "one device" : joined(sizes, ", ");
}

std::string routing_cost_text(const FullModelStep& full) {
  const double more = full.step_seconds / full.even_step_seconds - 1;
  return fmt::format("{:+.1f}%", 100 * (std::abs(more) < 5e-4 ? 0 : more));
}

std::string recompute_text(const Settings& s) {
  const Recompute& again = s.whole.layout.recompute;
  return again.full ? "full" : again.modules.none() ? "none" : joined(again.names(), "+");
}

std::string range_text(const Estimate& estimate, std::string (*format)(double)) {
  if (std::isnan(estimate.low()) || estimate.value == 0) return "-";
  return fmt::format("{} to {}", format(estimate.low()), format(estimate.high()));
}

std::string with_range(const Estimate& estimate, std::string (*format)(double)) {
  if (std::isnan(estimate.low())) return format(estimate.value);
  return fmt::format("{} ({})", format(estimate.value), range_text(estimate, format));
}

std::string over_fastest(const Estimate& ratio) {
  if (ratio.value == 1) return "fastest";
  return (ratio.holds(1) ? "= " : "") + times(ratio.value);
}

std::string passes_text(const Settings& s) {
  return s.execute.backward ? "forward and backward" : "forward only";
}

std::string steps_text(const Summary& run) {
  if (run.training && run.training->diverged) {
    return fmt::format("{} of {} (diverged)", run.steps_done, counted(run.settings.steps, "step"));
  }
  if (run.steps_done == run.settings.steps && run.training && run.training->domain_loss.empty()) {
    return counted(run.steps_done, "step") + " (not yet validated)";
  }
  if (run.steps_done == run.settings.steps) return counted(run.steps_done, "step");
  return fmt::format("{} of {} (unfinished)", run.steps_done, counted(run.settings.steps, "step"));
}

std::string ranks_text(const Summary& run) {
  return fmt::format("{} × {}", counted(run.ranks, "rank"),
                     run.gpu.empty() ? counted(run.threads, "thread") : run.gpu);
}

std::string steps_timed(const Timing& timing) {
  const std::string range =
      timing.steps == 1
          ? fmt::format("step {}", timing.first_step)
          : fmt::format("{} from step {} on", counted(timing.steps, "step"), timing.first_step);
  return timing.includes_warmup ? range + ", which is warm-up" : range;
}

std::string slow_rank(const Timing& timing, std::size_t r) {
  const RankFinding& rank = timing.ranks[r];
  return fmt::format("rank {} on {} is slow: its experts take {} a step{}", r, timing.hosts[r],
                     seconds(rank.mean.expert_seconds),
                     rank.mean.rows > 0
                         ? fmt::format(", {} what its work explains", times(rank.slowdown))
                         : ", with no tokens to compute");
}

const char* step_name(const Settings& s) {
  return s.workload == Workload::decode    ? "an output token"
         : s.workload == Workload::prefill ? "a batch"
                                           : "a step";
}

static std::string blocks_text(const Settings& s) {
  const Architecture model = executed_architecture(s, 0);
  return model.has_encoder() ? fmt::format("T5's {} + {} blocks", model.depth(Side::encoder),
                                           model.depth(Side::decoder))
                             : counted(model.depth(), "block");
}

static std::vector<Row> job_rows(const Summary& run, const Settings::JobSizes& job) {
  const Settings& s = run.settings;
  const auto of = [&](const char* key) { return shown_value(s, key); };
  std::vector<Row> rows = {
      {"job", fmt::format("{} on {} of {}: {}", of("workload"), counted(job.devices, "device"),
                          run.topology, layout_text(s))}};
  if (s.workload == Workload::decode) {
    const std::int32_t drafts = s.decoding.draft_tokens;
    rows.push_back(
        {"batch",
         fmt::format("{:g} sequences a device, with {} in a {} cache{}",
                     s.decoding.sequences_per_device, counted(s.decoding.context_length, "token"),
                     of("batch.cache_precision"),
                     drafts > 0 ? fmt::format("; {:.3g} tokens a pass from {}",
                                              s.decoding.tokens_a_pass(), counted(drafts, "draft"))
                                : "")});
  } else {
    rows.push_back(
        {"batch", fmt::format("{} of {}, in {} micro-batches of {} a rank",
                              counted(s.batch.global_batch, "sequence"),
                              counted(job.sequence_length, "token"),
                              with_commas(s.whole.layout.micro_batches), s.batch.micro_batch)});
  }
  std::vector<std::string> software = {"CUDA graphs " + of("software.cuda_graphs")};
  if (s.workload == Workload::training) {
    software.insert(software.begin(), {of("whole.sharding"), "recompute " + recompute_text(s)});
    if (s.whole.layout.pipeline_stages > 1)
      software.insert(software.begin(), of("parallel.schedule"));
  }
  if (run.modelled && !run.modelled->library.empty()) software.push_back(run.modelled->library);
  if (s.overlap.micro_batches) software.emplace_back("overlapped all-to-alls");
  rows.push_back({"software", joined(software, ", ")});
  return rows;
}

std::vector<Row> setup(const Summary& run) {
  const Settings& s = run.settings;
  const auto of = [&](const char* key) { return shown_value(s, key); };
  std::vector<Row> rows = {
      {"routing", describe_source(s)},
      {"run", fmt::format("{}, {}, seed {}", of("mode"), steps_text(run), s.seed)},
      {"cluster", fmt::format("{} of {} in EP groups of {}, {} each", counted(s.devices, "device"),
                              run.topology, with_commas(s.placement.ep_size),
                              counted(s.batch.tokens_per_device, "token"))},
      {"model",
       fmt::format(
           "{} of {}{}{}, {}{} × {} {}, {}",
           counted(s.job ? s.whole.moe_layers : s.model.layers, "layer"),
           counted(s.model.experts, "expert"),
           s.model.shared_experts > 0 ? fmt::format(" + {} shared", s.model.shared_experts) : "",
           s.model.zero_experts > 0 ? fmt::format(" + {} zero-computation", s.model.zero_experts)
                                    : "",
           s.model.d_model,
           s.model.expert_latent > 0 ? fmt::format(" → {}", s.model.expert_latent) : "",
           s.model.d_ff, of("model.activation"), of("model.precision"))},
      {"capacity",
       fmt::format("{} {}, {}",
                   s.routing.gate.rule == kTopK ? "top" : s.routing.gate.rule + " with k =",
                   s.routing.gate.top_k, capacity_text(run))},
      {"exchange",
       fmt::format(
           "{} dispatch, {} all-to-all, {} placement{}{}{}", of("exchange.wire"),
           of("exchange.algorithm"), of("placement.policy"),
           s.placement.slots > 0 ? fmt::format(" in {} slots", s.placement.slots) : "",
           s.placement.every > 0 ? ", again every " + counted(s.placement.every, "step") : "",
           s.placement.replica == Replica::near     ? ", near replicas"
           : s.placement.replica == Replica::solver ? ", solved replicas"
           : s.placement.replica >= Replica::sglang ? ", SGLang's replicas"
                                                    : "")}};
  if (run.modelled && !run.modelled->slice.empty()) {
    rows.insert(rows.begin() + 3, {"slice", run.modelled->slice});
  }
  if (s.job) {
    rows.erase(rows.begin() + 2);
    const std::vector<Row> job = job_rows(run, *s.job);
    rows.insert(rows.begin(), job.begin(), job.end());
  }
  if (s.corrupts_spans() && s.batch.target_length == 0) {
    const auto sizes = s.batch.spans.filling(s.batch.sequence_length);
    rows.push_back(
        {"text", fmt::format("{} lose {}, for {} in the encoder and {} in the decoder",
                             counted(sizes.tokens, "token"), counted(sizes.spans, "span"),
                             with_commas(sizes.input()), with_commas(sizes.target()))});
  }
  if (run.training) {
    rows.push_back({"trained", fmt::format("{} parameters in {} with {}, sequences of {}",
                                           format_count(run.training->parameters), blocks_text(s),
                                           counted(s.model.heads, "head"),
                                           with_commas(s.batch.sequence_length))});
    rows.push_back(
        {"optimiser",
         fmt::format(
             "{} at {}, {} a step{}", of("train.optimizer"), of("train.learning_rate"),
             counted(std::int64_t{s.devices} * s.batch.tokens_per_device * s.train.micro_batches,
                     "token"),
             run.training->padded ? ", padding included" : "")});
    rows.push_back({"balance", balance_text(s)});
    if (!s.train.init.empty()) rows.push_back({"started from", s.train.init});
  }
  if (s.mode != Mode::plan) {
    rows.push_back(
        {"executed",
         fmt::format(
             "{} × {} {}, {}, on {} ({})", s.execute.d_model, s.execute.d_ff,
             of("execute.precision") +
                 (is_default(s, "execute.router_precision") ? "" : " with a bf16 router"),
             (s.execute.backward ? "forward and backward" : "forward") +
                 (s.execute.chunks > 1 ? fmt::format(" in {} chunks", s.execute.chunks) : "") +
                 (s.execute.barrier ? ", with barriers" : ""),
             ranks_text(run), run.instruction_set)});
  }
  return rows;
}

std::vector<std::string> notes_of(const Settings& settings, std::vector<std::string> notes) {
  if (settings.has_untrained_gate()) notes.insert(notes.begin(), kUntrained);
  if (!settings.has_workload()) return notes;
  const SourceName source = settings.routing.source;
  if (source == SourceName::zipf)
    notes.emplace_back("this skew is assumed; for the model's own, give its trace");
  if (settings.optimizes() && (source == SourceName::zipf ||
                               (source == SourceName::fitted && settings.routing.drift_steps == 0)))
    notes.emplace_back(
        "the sampler's hot experts never change, so a real placement by load gains less");
  return notes;
}

std::string note_lines(const std::vector<std::string>& notes) {
  std::string text = notes.empty() ? "" : "\n";
  for (const std::string& note : notes) text += fmt::format("Note: {}.\n", printable(note));
  return text;
}

}  // namespace switchyard
