#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/stragglers.h"
#include "config/specs.h"
#include "core/numbers.h"
#include "run/trained_model.h"
#include "simulator/full_model.h"

namespace switchyard {

struct Named {
  std::string name;
  double value = 0;
};

/// Wall time on the ranks that ran: means a step, warm-up apart.
struct Timing {
  std::int64_t first_step = 0;
  std::int64_t steps = 0;
  bool includes_warmup = false;  ///< there was no later step
  double step_seconds = 0;
  std::vector<Named> phase_seconds;  ///< mean over ranks
  double wait_share = 0;
  double bytes = 0;             ///< rows sent between ranks, by all of them
  double bytes_per_second = 0;  ///< of a rank while it transfers; NaN if nothing was sent
  std::vector<std::string> hosts;
  std::vector<std::int32_t> devices;
  std::vector<RankFinding> ranks;
};

/// Predicted time on the topology: means a step.
struct Modelled {
  double step_seconds = 0;
  std::vector<Named> part_seconds;   ///< they add up to the step
  std::vector<Named> phase_seconds;  ///< mean over devices
  ErrorBudget budget;                ///< NaN in a result from before there were ranges
  std::string library;               ///< of dispatch and combine; empty for none
  Basis basis, compute_basis;
  std::string slice;
  // Of the candidates that each layer and step has, the one with the most time as such.
  std::int32_t critical_device = 0;
  std::int32_t critical_expert = -1;  ///< that device's busiest
  std::int32_t critical_layer = 0;    ///< where that expert is
  double critical_device_share = 0;   ///< of the layers and steps, those in which it is critical
  std::string critical_link;
  double critical_link_share = 0;
  FullModelStep full;
  std::int64_t full_devices = 0;  ///< of all pipeline stages
  double device_memory = 0;
  double peak_flops = 0;  ///< of a device, in the model's dtype
  std::int32_t topology_devices = 0;

  [[nodiscard]] Estimate step() const { return {step_seconds, budget.total().spread}; }
  [[nodiscard]] double tokens_per_device() const {
    return full.tokens_per_second() / static_cast<double>(full_devices);
  }
  [[nodiscard]] double flops_per_device() const {
    return full.flops / full.step_seconds / static_cast<double>(full_devices);
  }
  [[nodiscard]] double mfu() const { return flops_per_device() / peak_flops; }
  /// With the range of the models that it comes from.
  [[nodiscard]] Estimate part(const Named& one) const;
  [[nodiscard]] Estimate phase(const Named& one) const;
};

/// What a training run learnt. Lists are by MoE layer, unless they say otherwise.
struct Training {
  double parameters = 0;
  std::string checkpoint;         ///< empty if there is none beside the result
  bool diverged = false;          ///< the run's notes have the step and the cause
  bool padded = false;            ///< no layer had a full batch
  std::int64_t recent_steps = 0;  ///< the last tenth, which the next four are means of
  double loss = 0;
  double entropy = 0;
  double dead_experts = 0;
  double teacher_divergence = kNaN;
  double first_loss = 0;
  // Empty or NaN until the run has finished.
  double validation_loss = kNaN;
  std::vector<Named> domain_loss;
  std::vector<double> domain_bits;
  std::vector<double> unused_experts;
};

/// How well a saved model predicts some text under a run's routing, in nats a token.
struct Quality {
  std::string domain;
  double targets = 0;
  double loss = kNaN;
  // Against the model without drops and with its own gate, if the run recorded that.
  double dropless_loss = kNaN;
  double divergence = kNaN;
};

struct Inference {
  Quality all;
  std::vector<Quality> domains;
};

/// A result's figures, over its finished steps. One that does not apply is NaN. Rates and shares
/// run from 0 to 1; bytes are means a step and layer.
struct Summary {
  std::string file;
  Settings settings;
  std::set<std::string> derived;  ///< keys that a preset or other keys decided
  std::string topology;
  std::int64_t steps_done = 0;
  std::int64_t ranks = 1;
  std::int64_t threads = 1;
  std::string instruction_set;
  std::string gpu;  ///< that of rank 0; empty if the CPU did the work
  std::vector<std::string> notes;

  double drop_rate = 0;
  double unserved_rate = 0;
  double choices_per_token = 0;  ///< the routed experts that it asks for
  double zero_expert_rate = 0;   ///< of all choices
  double router_loss = kNaN;     ///< of the router's parts
  double reroute_rate = 0;
  double slots = 0;
  bool slots_differ = false;  ///< between layers, as those of an encoder and a decoder do
  double effective_factor = 0;
  double expert_imbalance = 0;  ///< the most asked of an expert, over the mean
  double device_imbalance = 0;  ///< the most served by a device, over the mean
  double balance_local = 0;
  double balance_global = 0;
  double dispatch_bytes = 0;
  double combine_bytes = 0;
  double index_bytes = 0;
  double padding_share = 0;
  std::vector<Named> tier_bytes;
  std::optional<Inference> inference;
  std::optional<std::int64_t> checksum;  ///< of the last finished step
  std::optional<Timing> timing;
  std::optional<Modelled> modelled;
  std::optional<Training> training;
  std::optional<TrainedModel> trained;  ///< of `routing.checkpoint`

  /// Whether a token may ask for other than top_k routed experts.
  [[nodiscard]] bool choices_vary() const {
    const GateRule& gate = settings.routing.gate;
    return gate.rule != kTopK || settings.model.zero_experts > 0 ||
           (settings.routing.source == SourceName::trace && choices_per_token != gate.top_k);
  }
};

[[nodiscard]] Summary summarize(const std::filesystem::path& result);

/// Each run's modelled step over that of the fastest. The spread is NaN if either has no range.
[[nodiscard]] std::vector<Estimate> steps_over_fastest(std::span<const Summary> runs);

/// Of each result in a folder, in the order of their settings. Other files are passed over.
[[nodiscard]] std::vector<Summary> summarize_folder(const std::filesystem::path& folder);

}  // namespace switchyard
