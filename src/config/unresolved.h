#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/settings.h"
#include "store/result.h"

namespace switchyard {

/// One key of a sweep, and its values.
struct SweepAxis {
  std::string key;  ///< as the user spelt it
  std::vector<Node> values;

  [[nodiscard]] std::string released_key() const { return released_name(key); }
};

/// An input as an earlier result recorded it.
struct StoredInput {
  Input input;
  std::string hash;
};

/// An experiment as the user gave it: checked key by key, with paths made absolute, but with no
/// default filled in.
class UnresolvedConfig {
 public:
  /// An experiment file, a result to repeat, or the name of a shipped experiment.
  [[nodiscard]] static UnresolvedConfig load(const std::filesystem::path& file);
  /// Paths in `text` are relative to `folder`; `origin` names it in messages.
  [[nodiscard]] static UnresolvedConfig parse(std::string_view text, const std::string& origin,
                                              const std::filesystem::path& folder);

  /// `--set KEY=VALUE`. It also takes that key out of the sweep. `origin` names it in messages.
  void set(std::string_view assignment, const std::string& origin = "--set");
  /// `--vary KEY=A,B,C`.
  void vary(std::string_view assignment);
  /// Overrides one key with a value that `sweep` holds.
  void set(const Node& value);
  /// To continue a result: takes its model of kernels, and its shipped topology as it then was.
  void keep_times_of(const Result& result);
  /// The same, and also the shape that a preset or other keys then gave its model.
  void keep_shape_of(const Result& result);
  /// Leaves a key to its default.
  void unset(const std::string& key) { given_.erase(released_name(key)); }

  /// Keeps every file that it names from being an output, whether or not a run would read it.
  void protect_inputs() const;

  [[nodiscard]] const std::string& origin() const { return origin_; }
  /// By released key. Each value has its key as the user spelt it.
  [[nodiscard]] const std::map<std::string, Node>& given() const { return given_; }
  [[nodiscard]] const std::vector<SweepAxis>& sweep() const { return sweep_; }
  /// An experiment file with what was given, and no sweep.
  [[nodiscard]] std::string toml() const;
  /// The defaults, overridden by what is given and nothing else.
  [[nodiscard]] Settings settings() const;

  /// By key: what the repeated result ran on, unless that key has been set since.
  [[nodiscard]] const std::map<std::string, StoredInput>& stored() const { return stored_; }
  /// Whether a value is one that the repeated result derived, and not one that a user chose.
  [[nodiscard]] bool was_derived(const std::string& key) const { return derived_.contains(key); }
  /// Whether it is one that the repeated result left at its default, which a preset may override.
  [[nodiscard]] bool was_default(const std::string& key) const { return defaults_.contains(key); }
  /// Whether the model has a result's recorded shape, to which no preset or config may add.
  [[nodiscard]] bool keeps_shape() const { return keeps_shape_; }
  /// Those of the result that is repeated or resumed, unless its model or its routing source is
  /// changed.
  [[nodiscard]] const std::optional<Settings>& recorded() const { return recorded_; }
  [[nodiscard]] std::optional<KernelTimes> recorded_kernels() const { return recorded_kernels_; }
  /// By name: shipped topologies as the results that are continued hold them.
  [[nodiscard]] const std::map<std::string, Input>& earlier_topologies() const {
    return earlier_topologies_;
  }

 private:
  std::optional<KernelTimes> recorded_kernels_;
  std::map<std::string, Input> earlier_topologies_;
  static UnresolvedConfig repeat(const Result& result);
  void add_entries(const Node& table, const std::filesystem::path& folder);
  void add_axes(const Node& table, const std::filesystem::path& folder);
  void add_axis(SweepAxis axis, const std::string& where);

  std::string origin_;
  std::map<std::string, Node> given_;
  std::vector<SweepAxis> sweep_;
  std::map<std::string, StoredInput> stored_;
  std::set<std::string> derived_, defaults_;
  bool keeps_shape_ = false;
  std::optional<Settings> recorded_;
};

/// The settings that a result or a checkpoint was made with.
[[nodiscard]] Settings settings_of(const File& result);
/// Whether other values of this setting make other experiments. Files count by what is in them, not
/// by their paths. Where no language model runs, its shape counts only through [whole].
[[nodiscard]] bool tells_apart(const Setting& setting, const Settings& a, const Settings& b);

/// How `theirs` first differs from `ours`: in any key, or in those that `counts`.
[[nodiscard]] std::optional<std::string> differing_setting(
    const Settings& theirs, const Settings& ours,
    const std::function<bool(const std::string& key)>& counts = {});
/// `later`, less the changes that a run of `earlier` may be resumed with.
[[nodiscard]] Settings resumable_as(Settings later, const Settings& earlier);
/// Those of a result's keys that a preset or other keys decided.
[[nodiscard]] std::set<std::string> derived_keys(const Result& result);
/// Those that its user set.
[[nodiscard]] std::set<std::string> given_keys(const Result& result);

/// The keys that name an input file, and the name under which a result records each.
inline const std::map<std::string, std::string> kInputNames = {
    {"batch.corpus", "corpus"},           {"model.config", "config"},
    {"placement.file", "placement"},      {"routing.trace", "trace"},
    {"routing.checkpoint", "checkpoint"}, {"train.init", "init"},
    {"exchange.library", "library"},      {"train.teacher", "teacher"}};

/// What the value of one of those keys stands for: a path, or a shipped name.
[[nodiscard]] Input input_named(const std::string& key, const std::string& value);

/// Whether a topology or a library is meant as a path, not as a shipped name.
[[nodiscard]] bool names_a_file(const std::string& name);
/// The same as a user types it, where a name that is not shipped may be a file in `folder`.
[[nodiscard]] bool names_a_file(const std::string& name, const std::filesystem::path& folder,
                                std::span<const ShippedFile> shipped);

/// Whether a key, by its released name, can change the shape of the model.
[[nodiscard]] bool reshapes(const std::string& key);

}  // namespace switchyard
