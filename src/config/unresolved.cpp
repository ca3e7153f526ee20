#include "config/unresolved.h"

#include <algorithm>
#include <sstream>

#include "config/architectures.h"
#include "config/job_sizes.h"
#include "config/sweep_values.h"
#include "core/error.h"
#include "core/files.h"
#include "core/ledger.h"
#include "topology/file.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

/// The value in its usual spelling, with a path made absolute. Refuses a bad key or value.
Node checked(Node node, const fs::path& folder) {
  const Setting& setting = find_setting(node.key, node.where);
  Settings trial;
  setting.codec.read(node, trial);
  if (!setting.codec.is_path) {
    const bool by_alias = node.is<std::string>() && !node.text().empty() &&
                          released_name(folded(node.text()), setting.key) != folded(node.text());
    if (by_alias) {
      node.value = folded(node.text());
    } else if (auto usual = setting.codec.write(trial)) {
      node.value = std::move(*usual);
    }
  } else if (node.key == "routing.trace" && means_shipped_trace(node.text(), folder)) {
    node.value = folded(node.text());
  } else if (const std::string& text = node.text(); !text.empty()) {
    const bool library = node.key == "exchange.library";
    const auto files = library ? shipped_libraries() : shipped_topologies();
    const auto shipped = names_of(files);
    const bool by_name = (library || node.key == "topology") && !names_a_file(text, folder, files);
    node.value =
        by_name
            ? shipped[find_name(text, shipped, node.where, library ? "library" : "topology")]
            : fs::absolute(folder /
                           text.substr(0, std::max<std::size_t>(1, text.find_last_not_of('/') + 1)))
                  .string();
  }
  return node;
}

std::pair<std::string, std::string_view> split_assignment(std::string_view text,
                                                          std::string_view usage) {
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos) refuse("\"{}\" has no value; write {}", text, usage);
  return {std::string(trimmed(text.substr(0, equals))), text.substr(equals + 1)};
}

std::set<std::string> keys_in(const Result& result, const std::string& attribute) {
  std::istringstream keys(result.required(attribute));
  std::set<std::string> released;
  for (std::string key; keys >> key;) released.insert(released_name(key));
  return released;
}

StoredInput stored_topology(const Result& result) {
  const auto text = std::make_shared<const std::string>(result.required("topology"));
  return {{result.name() + " (its topology)", text}, ""};
}

UnresolvedConfig stored_experiment(const File& result) {
  auto stored = UnresolvedConfig::parse(result.required("experiment"),
                                        result.name() + " (its experiment)", {});
  // Releases that had no routing.rule had pools only in training.
  if (!stored.given().contains("routing.rule") && stored.settings().mode != Mode::train)
    stored.unset("routing.pool");
  return stored;
}

}  // namespace

bool reshapes(const std::string& key) {
  constexpr std::array kSources = {"mode",          "model.preset",    "model.config",
                                   "model.layers",  "model.d_model",   "model.d_ff",
                                   "execute.d_ff",  "execute.d_model", "train.init",
                                   "routing.trace", "routing.source",  "routing.checkpoint"};
  return shapes_the_model(key) || is_among(kSources, key);
}

Input input_named(const std::string& key, const std::string& value) {
  if (key == "routing.trace") return trace_input(value);
  if (key != "exchange.library" || names_a_file(value)) return {value};
  // A result keeps a copy of a shipped library, since a later release may fit it anew.
  return {value, std::make_shared<const std::string>(
                     shipped_text(shipped_libraries(), value, "--library", "library"))};
}

bool names_a_file(const std::string& name) {
  return name.find('/') != std::string::npos || folded(name).ends_with(".toml");
}

bool names_a_file(const std::string& name, const fs::path& folder,
                  std::span<const ShippedFile> shipped) {
  return names_a_file(name) ||
         (std::ranges::count(names_of(shipped), folded(name)) == 0 && exists(folder / name));
}

Settings settings_of(const File& result) {
  const UnresolvedConfig stored = stored_experiment(result);
  Settings settings = stored.settings();
  if (!stored.given().contains("routing.adapt"))
    settings.routing.gate.adapt = settings.mode == Mode::train;
  narrow_to_routed(settings);
  return settings;
}

bool tells_apart(const Setting& setting, const Settings& a, const Settings& b) {
  return !setting.codec.is_path &&
         (a.has_model() || b.has_model() || !shapes_the_model(setting.key));
}

std::optional<std::string> differing_setting(
    const Settings& theirs, const Settings& ours,
    const std::function<bool(const std::string&)>& counts) {
  for (const Setting& setting : settings_in({&theirs, &ours})) {
    if (counts && !counts(setting.key)) continue;
    const std::string was = value_of(theirs, setting.key);
    const std::string is = value_of(ours, setting.key);
    if (tells_apart(setting, theirs, ours) && was != is) {
      return fmt::format("it has {} = {}, not {}", preferred_name(setting.key),
                         was.empty() ? "none" : was, is.empty() ? "none" : is);
    }
  }
  return std::nullopt;
}

Settings resumable_as(Settings later, const Settings& earlier) {
  // No step depends on how many follow, on when it is saved, or on when a run gives up.
  later.steps = std::min(later.steps, earlier.steps);
  later.train.checkpoint_every = earlier.train.checkpoint_every;
  later.train.max_loss = earlier.train.max_loss;
  return later;
}

std::set<std::string> derived_keys(const Result& result) {
  return keys_in(result, "derived_settings");
}

std::set<std::string> given_keys(const Result& result) { return keys_in(result, "given_settings"); }

UnresolvedConfig UnresolvedConfig::load(const fs::path& file) {
  if (const std::string name = file.string(); name.find_first_of("./") == std::string::npos &&
                                              !fs::is_regular_file(file) && !fs::is_fifo(file)) {
    const auto all = shipped_experiments();
    const ShippedFile& shipped =
        all[find_name(name, names_of(all), name + " is no file", "shipped experiment")];
    return parse(shipped.text, std::string(shipped.name), {});
  }
  // A pipe can be read only once, so it is not probed.
  if (fs::is_regular_file(file) && is_hdf5(file)) return repeat(Result(file));
  return parse(read_file(file, kTomlLimit), file.string(),
               fs::is_regular_file(file) ? file.parent_path() : fs::path());
}

UnresolvedConfig UnresolvedConfig::parse(std::string_view text, const std::string& origin,
                                         const fs::path& folder) {
  UnresolvedConfig unresolved;
  unresolved.origin_ = origin;
  unresolved.add_entries(parse_toml(text, origin), folder);
  return unresolved;
}

UnresolvedConfig UnresolvedConfig::repeat(const Result& result) {
  UnresolvedConfig unresolved = stored_experiment(result);
  unresolved.origin_ = result.name();
  unresolved.derived_ = derived_keys(result);
  unresolved.keeps_shape_ = true;
  unresolved.recorded_ = unresolved.settings();
  unresolved.recorded_kernels_ = unresolved.settings().cost.kernels;
  const std::set<std::string> chosen = given_keys(result);
  for (const auto& [key, value] : unresolved.given_) {
    if (!chosen.contains(key) && !unresolved.derived_.contains(key))
      unresolved.defaults_.insert(key);
  }

  unresolved.stored_["topology"] = stored_topology(result);
  for (const auto& [key, name] : kInputNames) {
    const auto hash = result.text(name + "_xxh128");
    if (!hash) continue;
    Input input = input_named(key, unresolved.given_.at(key).text());
    if (const std::string dataset = "inputs/" + name; result.has(dataset)) {
      input.embedded = std::make_shared<const std::string>(result.read_bytes(dataset));
    } else if (!input.shipped && !fs::exists(input.path)) {
      // A result and its inputs are often moved together.
      const fs::path beside = fs::absolute(result.name()).parent_path() / input.path.filename();
      if (fs::exists(beside)) unresolved.given_.at(key).value = (input.path = beside).string();
    }
    unresolved.stored_[key] = {input, *hash};
  }
  return unresolved;
}

void UnresolvedConfig::add_entries(const Node& table, const fs::path& folder) {
  for (const Node& entry : table.table()) {
    const bool is_setting = std::ranges::count(declared_settings(), entry.key, &Setting::key) > 0;
    if (entry.key == "sweep") {
      add_axes(entry, folder);
    } else if (entry.is<Node::Table>() && !is_setting) {
      add_entries(entry, folder);
    } else if (const auto [first, fresh] =
                   given_.emplace(released_name(entry.key), checked(entry, folder));
               !fresh) {
      refuse("{} is given twice; see also {}", entry.subject(),
             first->second.key == entry.key ? first->second.where : first->second.subject());
    }
  }
}

void UnresolvedConfig::add_axes(const Node& table, const fs::path& folder) {
  for (const Node& entry : table.table()) {
    if (entry.is<Node::Table>()) {
      add_axes(entry, folder);
      continue;
    }
    SweepAxis axis{entry.key.substr(std::string_view("sweep.").size()), {}};
    std::ignore = find_setting(axis.key, entry.where);
    for (Node value : entry.list()) {
      value.key = axis.key;
      axis.values.push_back(checked(value, folder));
    }
    add_axis(std::move(axis), entry.where);
  }
}

void UnresolvedConfig::add_axis(SweepAxis axis, const std::string& where) {
  if (axis.values.empty())
    refuse("{}: the sweep over {} has no values; list some", where, axis.key);
  axis.values = with_folders_listed(std::move(axis.values));
  const std::string key = released_name(axis.key);
  std::set<std::string> seen;
  for (const Node& value : axis.values) {
    if (!seen.insert(released_name(value.bare(), key)).second) {
      refuse("{}: the sweep over {} lists {} twice", where, axis.key, value.toml());
    }
  }
  const auto same = std::ranges::find(sweep_, key, &SweepAxis::released_key);
  (same == sweep_.end() ? sweep_.emplace_back() : *same) = std::move(axis);
}

void UnresolvedConfig::set(const Node& value) {
  // What a repeated result derived may depend on this key, so it is derived afresh. Its model keeps
  // the recorded shape, even if a preset has changed since, unless this changes the shape.
  const std::string key = released_name(value.key);
  const bool unchanged = given_.contains(key) && given_.at(key).toml() == value.toml();
  keeps_shape_ = keeps_shape_ && (unchanged || !reshapes(key));
  if (!keeps_shape_) recorded_.reset();
  std::erase_if(derived_, [&](const std::string& other) {
    const bool stays =
        keeps_shape_ && (shapes_the_model(other) ||
                         (is_among(kWholeShapeKeys, other) && !is_among(kWholeShapeKeys, key)));
    if (!stays) given_.erase(other);
    return !stays;
  });
  defaults_.erase(key);
  stored_.erase(key);
  given_.insert_or_assign(key, value);
}

void UnresolvedConfig::keep_times_of(const Result& result) {
  const Settings recorded = settings_of(result);
  if (!recorded_kernels_) recorded_kernels_ = recorded.cost.kernels;
  if (!names_a_file(recorded.topology))
    earlier_topologies_.try_emplace(recorded.topology, stored_topology(result).input);
}

void UnresolvedConfig::keep_shape_of(const Result& result) {
  const UnresolvedConfig recorded = stored_experiment(result);
  keeps_shape_ = true;
  recorded_ = recorded.settings();
  keep_times_of(result);
  for (const std::string& key : derived_keys(result)) {
    if (!shapes_the_model(key) && !is_among(kWholeShapeKeys, key)) continue;
    if (recorded.given_.contains(key) && given_.emplace(key, recorded.given_.at(key)).second)
      derived_.insert(key);
  }
}

void UnresolvedConfig::set(std::string_view assignment, const std::string& origin) {
  const auto [key, text] = split_assignment(assignment, "--set KEY=VALUE");
  const Node value = checked(parse_value(text, key, origin), {});
  refuse_folder_of_checkpoints(value);
  set(value);
  std::erase_if(sweep_, [&](const SweepAxis& axis) {
    return axis.released_key() == released_name(value.key);
  });
}

void UnresolvedConfig::vary(std::string_view assignment) {
  const auto [key, text] = split_assignment(assignment, "--vary KEY=A,B,C");
  SweepAxis axis{key, {}};
  for (const std::string& value : split_values(text, find_setting(key, "--vary").codec.is_path)) {
    axis.values.push_back(checked(parse_value(value, key, "--vary"), {}));
  }
  add_axis(std::move(axis), "--vary");
}

void UnresolvedConfig::protect_inputs() const {
  const auto protect = [](const Node& value) {
    if (!find_setting(value.key, value.where).codec.is_path) return;
    if (value.text().empty()) return;
    if (value.key == "topology" ? names_a_file(value.text())
                                : !input_named(value.key, value.text()).embedded)
      protect_input(value.text(), value.key);
  };
  for (const auto& [key, value] : given_) protect(value);
  for (const SweepAxis& axis : sweep_) std::ranges::for_each(axis.values, protect);
}

std::string UnresolvedConfig::toml() const {
  std::string text;
  const Settings values = settings();
  for (const Setting& setting : settings_in({&values})) {
    if (given_.contains(setting.key) && !was_derived(setting.key) && !was_default(setting.key))
      text += fmt::format("{} = {}\n", given_.at(setting.key).key, given_.at(setting.key).toml());
  }
  return text;
}

Settings UnresolvedConfig::settings() const {
  Settings settings;
  for (const auto& [key, node] : given_) find_setting(key, node.where).codec.read(node, settings);
  return settings;
}

}  // namespace switchyard
