// From what the user gave to an experiment with every value decided.

#include <algorithm>

#include "config/job_sizes.h"
#include "core/blocks.h"
#include "core/error.h"
#include "core/files.h"
#include "experiment/batch_checks.h"
#include "experiment/checks.h"
#include "experiment/cost_settings.h"
#include "experiment/experiment.h"
#include "experiment/inherited_settings.h"
#include "experiment/job_settings.h"
#include "experiment/model_settings.h"
#include "experiment/model_shape.h"
#include "experiment/placing_rule.h"
#include "experiment/result_schema.h"
#include "experiment/router_settings.h"
#include "experiment/training_checks.h"
#include "families/model_config.h"
#include "formats/hub_name.h"
#include "formats/placement_file.h"
#include "placement/policies.h"
#include "store/trace.h"
#include "topology/file.h"

namespace switchyard {
namespace {

Scores scores_of(const Settings& s, const std::optional<Trace>& trace) {
  if (s.routing.source == SourceName::gate || (trace && trace->shape().kind == TraceKind::logits))
    return Scores::all;
  const bool weighs =
      s.routing.source == SourceName::custom || (trace && trace->shape().has_weights);
  return weighs ? Scores::chosen : Scores::none;
}

/// Fills in one experiment, part by part.
class Resolver {
 public:
  explicit Resolver(const UnresolvedConfig& unresolved)
      : unresolved_(unresolved), s_(experiment_.settings), recorded_(unresolved.recorded()) {
    experiment_.settings = unresolved.settings();
    experiment_.origin = unresolved.origin();
    for (const auto& [key, node] : unresolved.given()) {
      if (unresolved.was_default(key)) continue;
      experiment_.places[key] = node.where;
      experiment_.spellings[key] = node.key;
      (unresolved.was_derived(key) ? experiment_.derived : experiment_.given).push_back(key);
    }
  }

  Experiment resolve() {
    read_topology();
    experiment_.machine = experiment_.topology;
    derive_workload(experiment_);
    find_inputs();
    std::optional<Trace> trace;
    if (s_.routing.source == SourceName::trace)
      trace.emplace(experiment_.inputs.at("routing.trace"));
    experiment_.scores = scores_of(s_, trace);
    experiment_.samples =
        experiment_.scores == Scores::none && (!trace || trace->shape().kind == TraceKind::counts);
    const std::optional<SavedModel> saved = saved_model();
    has_own_weights_ = saved && s_.has_model();
    if (saved) inherit_gate(experiment_, *saved);
    if (trace) inherit_trace_shape(*trace);
    if (s_.routing.source == SourceName::fitted) inherit_fitted_model();
    apply_named_model();
    if (trace) inherit_trace_model(*trace);
    if (saved) inherit_shape(experiment_, *saved);
    derive("routing.groups_kept", s_.routing.gate.groups_kept, s_.routing.gate.expert_groups);
    // Routing that is replayed has no rule of its own, but its model has.
    const GateRule model_rule = (s_.routing.gate.expert_groups > 1 ? s_ : brought_).routing.gate;
    recorded_.finish(experiment_);
    drop_unfitting_settings(experiment_);
    derive_router(experiment_);
    derive("devices", s_.devices, experiment_.topology.devices());
    derive_batch(experiment_);
    derive("execute.d_model", s_.execute.d_model, s_.model.d_model);
    derive("execute.expert_latent", s_.execute.expert_latent,
           narrow<std::int32_t>(divide_up(std::int64_t{s_.model.expert_latent} * s_.execute.d_model,
                                          s_.model.d_model)));
    derive("execute.d_ff", s_.execute.d_ff, s_.model.d_ff);
    derive("batch.sequence_length", s_.batch.sequence_length,
           s_.corrupts_spans() ? largest_divisor(s_.batch.tokens_per_device, kT5Length)
                               : s_.batch.tokens_per_device);
    derive_cost_settings(experiment_, unresolved_.recorded_kernels());
    if (named_ && !has_own_weights_ && !unresolved_.keeps_shape())
      fit_named_shape(experiment_, *named_);
    if (s_.has_model() || saved) derive_model(experiment_, saved ? &*saved : nullptr);
    derive_full_model(experiment_, named_, saved ? &*saved : nullptr);
    narrow_to_routed(s_);
    read_placement();
    derive_routed_part(experiment_);
    derive_placing(model_rule, trace && trace->shape().kind == TraceKind::counts);
    const bool small_matrix = matrix_bytes(s_) <= 256 << 20;
    derive("record.matrix_steps", s_.record.matrix_steps,
           std::vector<std::int64_t>(small_matrix ? 1 : 0));
    derive("record.per_device", s_.record.per_device, per_device_bytes(s_) <= 1 << 30);
    check_combinations(experiment_);
    check_router(experiment_);
    check_job(experiment_);
    check_placing(experiment_);
    check_training(experiment_);
    check_batches(experiment_);
    note_surprises(experiment_);
    note_router(experiment_);
    note_batches(experiment_);
    note_job(experiment_);
    note_training(experiment_);
    note_stand_in(experiment_);
    if (s_.optimizes())
      std::ranges::copy(placing_rule(experiment_).notes, std::back_inserter(experiment_.notes));
    return std::move(experiment_);
  }

 private:
  template <class T>
  void derive(const std::string& key, T& field, T value) {
    experiment_.derive(key, field, std::move(value));
  }

  Input input(const std::string& key, const std::string& path) {
    const auto stored = unresolved_.stored().find(key);
    const bool repeated = stored != unresolved_.stored().end();
    Input found = repeated ? stored->second.input : input_named(key, path);
    if (repeated && !stored->second.hash.empty()) experiment_.expected[key] = stored->second.hash;
    if (!found.embedded && !std::filesystem::exists(found.path)) {
      if (!repeated && (key == "routing.checkpoint" || key.starts_with("train.")))
        refuse_hub_name(path);
      const char* const remedy = repeated                ? "put it beside the result"
                                 : key == "batch.corpus" ? "make it with `switchyard corpus`"
                                 : key == "routing.trace"
                                     ? "correct the path, or name the shipped \"granite\""
                                     : "correct the path";
      refuse("{}: there is no such file; {}, or use --set {}=PATH", experiment_.cite(key), remedy,
             key);
    }
    return found;
  }

  void read_topology() {
    if (s_.topology.empty()) {
      refuse("{}: topology is missing; add topology = \"NAME\", with a path or one of {}",
             unresolved_.origin(), joined(names_of(shipped_topologies()), ", "));
    }
    const auto& earlier = unresolved_.earlier_topologies();
    const bool is_input = unresolved_.stored().contains("topology") || names_a_file(s_.topology);
    if (is_input || earlier.contains(s_.topology)) {
      const Input file = is_input ? input("topology", s_.topology) : earlier.at(s_.topology);
      experiment_.topology = parse_topology(file.contents(kTomlLimit), file.name());
    } else {
      experiment_.topology = parse_topology(
          shipped_text(shipped_topologies(), s_.topology, unresolved_.origin(), "topology"),
          s_.topology);
    }
  }

  /// `user` is the key that decides whether the file is read; `required`, that it asks for one.
  void use_input(const std::string& key, const std::string& path, bool used, bool required,
                 const std::string& user) {
    if (path.empty()) {
      if (used && required)
        refuse("{} needs a file: add {} = \"PATH\"", experiment_.cite(user), key);
    } else if (used) {
      experiment_.inputs.emplace(key, input(key, path));
    } else {
      const bool loses_shape =
          key == "routing.trace" && s_.model.preset.empty() && s_.model.config.empty();
      experiment_.notes.push_back(fmt::format(
          "{} is not read, because {} is {}{}", key, user, value_of(s_, user),
          loses_shape ? "; so the model does not get its shape, which model.config can give" : ""));
    }
  }

  void find_inputs() {
    s_.model.config = config_file(s_.model.config).string();
    use_input("model.config", s_.model.config, true, false, "mode");
    if (experiment_.was_given("exchange.library"))
      use_input("exchange.library", s_.exchange.library, true, false, "mode");
    const bool fits = s_.routing.source == SourceName::fitted;
    if (fits && s_.routing.trace.empty())
      derive<std::string>("routing.trace", s_.routing.trace, kShippedTrace);
    use_input("routing.trace", s_.routing.trace, fits || s_.routing.source == SourceName::trace,
              true, "routing.source");
    use_input("placement.file", s_.placement.file, s_.placement.policy == Policy::file, true,
              "placement.policy");
    if (s_.has_model() && s_.routing.source != SourceName::gate) {
      refuse("{}, but in a language model the router chooses; use \"gate\"",
             experiment_.cite("routing.source"));
    }
    const bool trains = s_.mode == Mode::train;
    std::string& checkpoint = trains ? s_.train.init : s_.routing.checkpoint;
    checkpoint = checkpoint_named(checkpoint).string();
    if (trains && !s_.routing.checkpoint.empty()) {
      refuse("{} is a gate that learns nothing; to train it further, name it in train.init",
             experiment_.cite("routing.checkpoint"));
    }
    use_input("routing.checkpoint", s_.routing.checkpoint, s_.routing.source == SourceName::gate,
              s_.mode == Mode::infer, s_.mode == Mode::infer ? "mode" : "routing.source");
    if (trains) {
      s_.train.teacher = checkpoint_named(s_.train.teacher).string();
      use_input("train.init", s_.train.init, true, false, "mode");
      use_input("train.teacher", s_.train.teacher, true, false, "mode");
    }
    const bool gated = experiment_.inputs.contains("routing.checkpoint");
    use_input("batch.corpus", s_.batch.corpus,
              s_.has_tensors() || s_.routing.source == SourceName::custom, trains || gated,
              trains  ? "mode"
              : gated ? "routing.checkpoint"
                      : "routing.source");
  }

  [[nodiscard]] std::optional<SavedModel> saved_model() const {
    const auto file =
        experiment_.inputs.find(s_.mode == Mode::train ? "train.init" : "routing.checkpoint");
    if (file == experiment_.inputs.end()) return std::nullopt;
    return SavedModel(file->second);
  }

  /// Takes the values of those keys that nothing has set. `whose` is as in "the preset's rule".
  void apply_defaults(std::span<const Node> defaults, const std::string& where, const char* whose) {
    std::vector<std::string> left_out;
    for (const Node& node : defaults) {
      if (experiment_.places.contains(node.key)) {
        // Only for the note.
        if (unresolved_.was_derived(node.key) && node.key.starts_with("whole."))
          std::ignore = recorded_.instead_of(node);
        continue;
      }
      const bool usable = applies(node.key, experiment_);
      const Setting& setting = find_setting(node.key, where);
      setting.codec.read(node, brought_);
      if (usable) {
        const std::optional<Node> kept = recorded_.instead_of(node);
        if (!kept) continue;
        setting.codec.read(*kept, s_);
        experiment_.places[node.key] = where;
        experiment_.derived.push_back(node.key);
      } else if (!is_default(brought_, node.key)) {
        left_out.push_back(node.key);
      }
    }
    // A trace's choices were made under that rule already.
    if (left_out.empty() || s_.routing.source == SourceName::trace) return;
    experiment_.notes.push_back(
        fmt::format("the {}'s rule needs scores that routing.source = {} does not give, so it "
                    "runs without {}",
                    whose, value_of(s_, "routing.source"), joined(left_out, ", ")));
  }

  /// The settings of a preset or a config. A model that has weights or a recorded shape keeps that.
  void apply_named(std::vector<Node> nodes, const std::string& where, const char* whose) {
    Settings alone;
    for (const Node& node : nodes) {
      if (node.key.starts_with("model.")) find_setting(node.key, where).codec.read(node, alone);
    }
    named_ = alone.model;
    std::erase_if(nodes, [&](const Node& node) {
      if (unresolved_.keeps_shape()) return shapes_the_model(node.key);
      return is_among(kWidthKeys, node.key) &&
             (has_own_weights_ || !takes_width(experiment_, alone.model, node.key));
    });
    apply_defaults(nodes, where, whose);
  }

  /// What is `stored` in a result or a trace must still open, so its doubts are only notes.
  void apply_config(std::string_view text, const std::string& origin, bool stored) {
    const ModelConfig config = parse_model_config(text, origin, [&](const std::string& key) {
      return stored || experiment_.places.contains(key) || !applies(key, experiment_);
    });
    note_fixed_sizes(experiment_, config.settings);
    apply_named(config.settings, origin, "config");
    std::ranges::copy(config.notes, std::back_inserter(experiment_.notes));
  }

  void apply_named_model() {
    if (const auto config = experiment_.inputs.find("model.config");
        config != experiment_.inputs.end()) {
      if (!s_.model.preset.empty())
        refuse("{} and model.config both name the model; remove one",
               experiment_.cite("model.preset"));
      apply_config(config->second.contents(kConfigLimit), config->second.name(),
                   unresolved_.stored().contains("model.config"));
    }
    if (s_.model.preset.empty()) return;
    const std::string where = experiment_.places.at("model.preset");
    if (const std::string name = folded(s_.model.preset); released_name(name, "preset") != name)
      s_.model.preset = released_name(name, "preset");
    const UnresolvedConfig preset = UnresolvedConfig::parse(
        shipped_text(shipped_presets(), s_.model.preset, where, "preset"), s_.model.preset, {});
    s_.model.preset = folded(s_.model.preset);
    std::vector<Node> nodes;
    for (const auto& entry : preset.given()) nodes.push_back(entry.second);
    apply_named(nodes, fmt::format("{} (preset {})", where, s_.model.preset), "preset");
  }

  void take_from(const Trace& trace, const char* key, std::int64_t value) {
    if (value > 0)
      apply_defaults(std::array{Node{value, key, trace.name()}}, trace.name(), "trace");
  }

  void inherit_trace_shape(const Trace& trace) {
    if (trace.is_labelled()) take_from(trace, "model.layers", trace.shape().layers);
    take_from(trace, "routing.top_k", trace.label().top_k);
    if (trace.shape().has_padding && s_.routing.source == SourceName::trace)
      experiment_.ragged_width = narrow<std::int32_t>(trace.shape().width);
    if (!trace.label().final_weights || s_.routing.source != SourceName::trace) return;
    apply_defaults(std::array{Node{std::string("none"), "routing.normalize", trace.name()},
                              Node{1.0, "routing.scale", trace.name()}},
                   trace.name(), "trace");
  }

  void inherit_trace_model(const Trace& trace) {
    const TraceLabel& label = trace.label();
    take_from(
        trace, "model.experts",
        label.experts - (trace.shape().kind == TraceKind::logits ? s_.model.zero_experts : 0));
    if (!s_.model.preset.empty() || !s_.model.config.empty()) return;
    if (!label.config.empty()) apply_config(label.config, trace.name() + " (its config)", true);
    const UnresolvedConfig model =
        UnresolvedConfig::parse(label.model, trace.name() + " (its model)", {});
    for (const auto& [key, node] : model.given()) {
      if (std::ranges::count(kTraceModelKeys, key) > 0)
        apply_defaults({&node, 1}, trace.name(), "trace");
    }
  }

  /// A trace that the user names describes the model, unless something else does.
  void inherit_fitted_model() {
    if (!experiment_.was_given("routing.trace") || !s_.model.preset.empty() ||
        !s_.model.config.empty())
      return;
    const Trace trace(experiment_.inputs.at("routing.trace"));
    inherit_trace_shape(trace);
    inherit_trace_model(trace);
  }

  void derive_placing(const GateRule& gate, bool only_counts) {
    const bool limited =
        gate.groups_kept < gate.expert_groups && s_.model.experts % gate.expert_groups == 0;
    derive("placement.expert_groups", s_.placement.expert_groups, limited ? gate.expert_groups : 1);
    derive("placement.objective", s_.placement.objective,
           only_counts ? Objective::load : Objective::time);
  }

  void pass_over_dense_layers(PlacementFile& file, const std::string& name) const {
    const std::int64_t lists = std::ssize(file.layers);
    if (file.dense_layers.empty() && !s_.has_model() && lists > s_.whole.moe_layers &&
        lists == s_.whole.moe_layers + s_.whole.dense_layers) {
      refuse(
          "{}: has {}, so the model's {} dense layers seem to be among them; say which with "
          "\"dense_layers\": [0, …], or with `switchyard import --dense-layers`",
          name, counted(lists, "list"), s_.whole.dense_layers);
    }
    if (lists - std::ssize(file.dense_layers) < s_.model.layers) return;
    for (auto layer = file.dense_layers.rbegin(); layer != file.dense_layers.rend(); ++layer)
      file.layers.erase(file.layers.begin() + *layer);
  }

  void read_placement() {
    std::int32_t group = default_ep_size(
        static_cast<std::int32_t>(s_.job_devices() / s_.whole.layout.pipeline_stages) /
            s_.whole.layout.expert_tensor,
        s_.model.experts);
    if (s_.placement.policy == Policy::file) {
      const Input& file = experiment_.inputs.at("placement.file");
      auto& tables = experiment_.placement_tables;
      PlacementFile read =
          parse_placement(file.contents(kPlacementLimit), file.name(), s_.model.experts);
      pass_over_dense_layers(read, file.name());
      tables = std::move(read.layers);
      if (read.replica != "even")
        apply_defaults(std::array{Node{read.replica, "placement.replica", file.name()}},
                       file.name(), "placement");
      if (std::ssize(tables) > s_.model.layers) {
        experiment_.notes.push_back(fmt::format("only the first {} of the placement's {} are used",
                                                s_.model.layers,
                                                counted(std::ssize(tables), "layer")));
        tables.resize(s_.model.layers);
      }
      // The usual groups if the file has them; otherwise all of its devices are one.
      const auto has_groups = [&](const SlotTable& table) {
        return table.devices % group == 0 && !first_gap(table, group, s_.model.experts);
      };
      if (!std::ranges::all_of(tables, has_groups)) group = tables.front().devices;
      if (read.ep_size > 0) group = read.ep_size;
      if (!experiment_.places.contains("placement.group_size")) {
        experiment_.notes.push_back(fmt::format(
            "tokens stay in EP groups of {}, which follows from the placement file; set "
            "parallel.expert to compare placements under one rule",
            counted(group, "device")));
      }
    }
    derive("placement.group_size", s_.placement.ep_size, group);
  }

  const UnresolvedConfig& unresolved_;
  Experiment experiment_;
  Settings& s_;
  RecordedSettings recorded_;
  std::optional<Settings::Model> named_;  ///< as its preset or config alone has it
  bool has_own_weights_ = false;
  Settings brought_;  ///< by the model, even where the source cannot follow it
};

}  // namespace

Topology load_topology(const std::string& name_or_path) {
  if (names_a_file(name_or_path, {}, shipped_topologies())) {
    return parse_topology(read_file(name_or_path, kTomlLimit), name_or_path);
  }
  return parse_topology(shipped_text(shipped_topologies(), name_or_path, "--topology", "topology"),
                        name_or_path);
}

Library load_library(const std::string& name_or_path) {
  if (!names_a_file(name_or_path, {}, shipped_libraries()))
    return shipped_library(name_or_path, "--library");
  return parse_library(read_file(name_or_path, kTomlLimit), name_or_path);
}

Experiment resolve(const UnresolvedConfig& unresolved) { return Resolver(unresolved).resolve(); }

}  // namespace switchyard
