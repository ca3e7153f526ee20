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

std::string memory_warning(const Modelled& modelled) {
  const std::string memory = bytes(modelled.device_memory);
  if (modelled.full.weights > modelled.device_memory) {
    return fmt::format(
        "the full model does not fit a device's {}, even without training; raise "
        "whole.pipeline_stages or parallel.expert",
        memory);
  }
  if (modelled.full.training_bytes() <= modelled.device_memory) return "";
  return fmt::format(
      "training the full model does not fit a device's {}; raise "
      "whole.pipeline_stages or whole.sharding, or lower batch.tokens_per_device",
      memory);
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

static std::string blocks_text(const Settings& s) {
  const Architecture model = executed_architecture(s, 0);
  return model.has_encoder() ? fmt::format("T5's {} + {} blocks", model.depth(Side::encoder),
                                           model.depth(Side::decoder))
                             : counted(model.depth(), "block");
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
           "{} of {}{}, {}{} × {} {}, {}", counted(s.model.layers, "layer"),
           counted(s.model.experts, "expert"),
           s.model.shared_experts > 0 ? fmt::format(" + {} shared", s.model.shared_experts) : "",
           s.model.d_model,
           s.model.expert_latent > 0 ? fmt::format(" → {}", s.model.expert_latent) : "",
           s.model.d_ff, of("model.activation"), of("model.precision"))},
      {"capacity", fmt::format("top {}, {}", s.routing.gate.top_k, capacity_text(run))},
      {"exchange",
       fmt::format(
           "{} dispatch, {} all-to-all, {} placement{}{}{}", of("exchange.wire"),
           of("exchange.algorithm"), of("placement.policy"),
           s.placement.slots > 0 ? fmt::format(" in {} slots", s.placement.slots) : "",
           s.placement.every > 0 ? ", again every " + counted(s.placement.every, "step") : "",
           s.placement.replica == Replica::near     ? ", near replicas"
           : s.placement.replica >= Replica::sglang ? ", SGLang's replicas"
                                                    : "")}};
  if (run.modelled && !run.modelled->slice.empty()) {
    rows.insert(rows.begin() + 3, {"slice", run.modelled->slice});
  }
  if (s.corrupts_spans()) {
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
             "{} at {}, {} a step", of("train.optimizer"), of("train.learning_rate"),
             counted(std::int64_t{s.devices} * s.batch.tokens_per_device * s.train.micro_batches,
                     "token"))});
    rows.push_back({"balance", balance_text(s)});
    if (!s.train.init.empty()) rows.push_back({"started from", s.train.init});
  }
  if (s.mode != Mode::plan) {
    rows.push_back(
        {"executed",
         fmt::format("{} × {} {}, {}, on {} ({})", s.execute.d_model, s.execute.d_ff,
                     of("execute.precision") +
                         (is_default(s, "execute.router_precision") ? "" : " with a bf16 router"),
                     s.execute.backward ? "forward and backward" : "forward", ranks_text(run),
                     run.instruction_set)});
  }
  return rows;
}

std::vector<std::string> notes_of(const Settings& settings, std::vector<std::string> notes) {
  if (settings.has_untrained_gate()) notes.insert(notes.begin(), kUntrained);
  return notes;
}

std::string note_lines(const std::vector<std::string>& notes) {
  std::string text = notes.empty() ? "" : "\n";
  for (const std::string& note : notes) text += fmt::format("Note: {}.\n", printable(note));
  return text;
}

}  // namespace switchyard
