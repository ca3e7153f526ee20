#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "config/specs.h"
#include "config/unresolved.h"
#include "placement/placement.h"
#include "topology/topology.h"

namespace switchyard {

/// The trace that comes with the program.
inline constexpr const char* kShippedTrace = "granite";

/// Profiling passes route the batches of steps that no run reaches.
inline constexpr std::int64_t kProfilingStep = 1 << 24;
inline constexpr std::int64_t kProfilingSteps = 4;

/// What a run's trace says of its model.
inline constexpr std::array kTraceModelKeys = {"model.d_model",           "model.d_ff",
                                               "model.shared_experts",    "model.activation",
                                               "model.precision",         "routing.normalize",
                                               "routing.scale",           "routing.weight_on",
                                               "placement.expert_groups", "whole.moe_layers",
                                               "whole.dense_layers",      "whole.dense_d_ff",
                                               "whole.attention_layers",  "whole.attention_width",
                                               "whole.attention_weights", "whole.vocabulary",
                                               "whole.tied_embeddings",   "model.shared_d_ff",
                                               "model.expert_latent",     "whole.window",
                                               "whole.window_layers",     "whole.index_width",
                                               "whole.linear_layers",     "whole.linear_weights",
                                               "whole.linear_width",      "whole.linear_state",
                                               "balance.method",          "balance.scope",
                                               "model.zero_experts"};

/// The scores that a routing source gives.
enum class Scores : std::uint8_t { none, chosen, all };

/// Consecutive tokens of a trace.
struct TokenRun {
  std::int64_t first = 0, count = 0;

  [[nodiscard]] std::int64_t end() const { return first + count; }
};

/// An experiment with every value decided and every combination checked.
struct Experiment {
  Settings settings;
  Topology machine;   ///< as it was named
  Topology topology;  ///< as the devices that are routed see it
  Libraries libraries;
  std::vector<SlotTable> placement_tables;      ///< from a file: one for each layer, or one for all
  std::map<std::string, Input> inputs;          ///< the files that it really reads, by key
  std::map<std::string, std::string> expected;  ///< their hashes, where a result is repeated
  std::vector<std::string> given;               ///< keys that the user set
  std::vector<std::string> derived;             ///< keys that a preset or other keys decided
  std::vector<std::string> notes;               ///< what a reader of its figures should know

  Scores scores = Scores::none;
  bool samples = false;                ///< its tokens' choices are drawn at random
  std::optional<TokenRun> trace_part;  ///< if it may use only some of the trace
  /// If tokens have different numbers of choices, the most that can be recorded; or else 0.
  std::int32_t ragged_width = 0;

  // Where a language model reads a corpus.
  std::int32_t vocabulary = 0;  ///< the model's
  std::vector<std::string> domains;
  bool has_pairs = false;
  std::optional<std::int32_t> pair_end;  ///< as in `ModelSpec`

  std::string origin;                            ///< the file that it came from
  std::map<std::string, std::string> places;     ///< where each key that is no default was set
  std::map<std::string, std::string> spellings;  ///< of given keys, by their released names
  std::set<std::string> derived_here;            ///< by `derive`

  /// Gives a key its value, unless something has set or derived it.
  template <class T>
  void derive(const std::string& key, T& field, T value) {
    if (places.contains(key) || !derived_here.insert(key).second) return;
    field = std::move(value);
    derived.push_back(key);
  }
  /// Unless the user gave the key: in place of what a checkpoint, a preset or a config said of it.
  void derive_anew(const std::string& key, std::int32_t& field, std::int32_t value) {
    if (was_given(key)) return;
    field = value;
    if (std::ranges::count(derived, key) == 0) derived.push_back(key);
  }

  [[nodiscard]] bool was_given(const std::string& key) const {
    return std::ranges::count(given, key) > 0;
  }

  /// As the user spelt it, or else by its preferred name.
  [[nodiscard]] std::string name_of(const std::string& key) const {
    return spellings.contains(key) ? spellings.at(key) : preferred_name(key);
  }

  /// "file:line: key = value", to begin a message.
  [[nodiscard]] std::string cite(const std::string& key) const;
  [[nodiscard]] bool ep_groups_fit_nodes() const {
    return topology.node_size() % settings.placement.ep_size == 0;
  }
  /// Of the datasets that have each token's choices.
  [[nodiscard]] std::int32_t choice_width() const {
    return ragged_width > 0 ? ragged_width : settings.routing.gate.top_k;
  }
  /// Whether a step's routing depends on the steps before it, other than through weights.
  [[nodiscard]] bool adapts() const;
  [[nodiscard]] CostSpec cost_spec() const;
  [[nodiscard]] JobSpec job_spec() const;
  [[nodiscard]] LayerSpec layer_spec() const;
  [[nodiscard]] ModelSpec model_spec() const;
  /// The same, with the capacity of validation.
  [[nodiscard]] ModelSpec validation_spec() const;
  [[nodiscard]] ReplicaRule replica_rule() const;
  /// What `balance.scope` may be on its topology.
  [[nodiscard]] std::vector<std::string> balance_scopes() const;
  [[nodiscard]] Placement placement_of(SlotTable table) const;
  /// Before any optimising.
  [[nodiscard]] Placement placement(std::int32_t layer) const;
  [[nodiscard]] std::vector<Placement> placements() const;
  /// The most of any layer.
  [[nodiscard]] std::int32_t slots_per_device() const;
};

[[nodiscard]] Experiment resolve(const UnresolvedConfig& unresolved);

/// For `--topology`.
[[nodiscard]] Topology load_topology(const std::string& name_or_path);
/// For `--library`.
[[nodiscard]] Library load_library(const std::string& name_or_path);

}  // namespace switchyard
