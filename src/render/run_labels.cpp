#include "render/run_labels.h"

#include <map>
#include <set>

#include "config/architectures.h"
#include "core/error.h"
#include "render/phrases.h"
#include "sources/sources.h"

namespace switchyard {
namespace {

std::string trained_value(const Summary& run, const std::string& key) {
  if (!run.trained) return "-";
  const auto found = std::ranges::find(run.trained->settings, key, &Node::key);
  if (found == run.trained->settings.end()) return "default";
  return find_setting(key, run.file).codec.is_path
             ? std::filesystem::path(found->bare()).filename().string()
             : found->bare();
}

/// The keys that the runs' checkpoints were trained with; none, unless they tell all those apart.
std::vector<std::string> telling_trained_keys(Runs runs) {
  std::vector<std::string> keys;
  for (const Summary& run : runs) {
    if (!run.trained) return {};
    for (const Node& setting : run.trained->settings)
      if (std::ranges::count(keys, setting.key) == 0) keys.push_back(setting.key);
  }
  std::map<Row, std::string> checkpoints;
  for (const Summary& run : runs) {
    Row values;
    for (const std::string& key : keys) values.push_back(trained_value(run, key));
    const std::string& own = run.settings.routing.checkpoint;
    if (checkpoints.try_emplace(values, own).first->second != own) return {};
  }
  return keys;
}

/// Checkpoints have columns of their own, so their long names need not come twice.
std::string source_of_any_checkpoint(const Summary& run) {
  Settings settings = run.settings;
  if (!settings.routing.checkpoint.empty()) settings.routing.checkpoint = "of each run";
  return describe_source(settings);
}

}  // namespace

std::vector<Row> labels_of(Runs runs) {
  std::vector<Row> rows(runs.size() + 1);
  const auto add = [&](const std::string& heading, const auto& get) {
    if (!differ(runs, get)) return;
    rows[0].push_back(heading);
    for (std::size_t i = 0; i < runs.size(); ++i) rows[i + 1].push_back(get(runs[i]));
  };
  const std::vector<std::string> trained = telling_trained_keys(runs);
  for (const std::string& key : trained)
    add(std::string(kTrainedPrefix) + key,
        [&](const Summary& run) { return trained_value(run, key); });
  std::vector<const Settings*> all;
  for (const Summary& run : runs) all.push_back(&run.settings);
  for (const Setting& setting : settings_in(all)) {
    const auto chosen = [&](const Summary& run) {
      // An older release left unset what a preset now says of the shape.
      return !run.derived.contains(setting.key) && setting.key != "routing.code_hash" &&
             !(shapes_the_model(setting.key) && is_default(run.settings, setting.key));
    };
    if (setting.key == "routing.source" || std::ranges::none_of(runs, chosen)) continue;
    if (setting.key == "routing.checkpoint" && !trained.empty()) continue;
    add(preferred_name(setting.key), [&](const Summary& run) {
      const std::string value = shown_value(run.settings, setting.key);
      return setting.codec.is_path ? std::filesystem::path(value).filename().string() : value;
    });
  }
  // Libraries choose this, each in its own way.
  const auto combine = [](const Summary& run) {
    return shown_value(run.settings, "exchange.combine_precision");
  };
  const auto has = [&](const char* heading) { return std::ranges::count(rows[0], heading) > 0; };
  if (has("exchange.library") && !has("exchange.combine_precision"))
    add("exchange.combine_precision", combine);
  if (differ(runs, source_of_any_checkpoint))
    add("routing", [](const Summary& run) { return describe_source(run.settings); });
  add("ranks", ranks_text);
  if (std::set(rows.begin() + 1, rows.end()).size() < runs.size()) {
    add("file", [](const Summary& run) { return run.file; });
  }
  return rows;
}

std::vector<Row> common_setup(Runs runs) {
  std::vector<Row> common = setup(runs.front());
  for (const Summary& run : runs) {
    const std::vector<Row> own = setup(run);
    std::erase_if(common, [&](const Row& row) { return std::ranges::count(own, row) == 0; });
  }
  const auto checkpoint = [](const Summary& run) { return run.settings.routing.checkpoint; };
  const auto is_source = [](const Row& row) { return row.front() == "routing"; };
  if (differ(runs, checkpoint) && !differ(runs, source_of_any_checkpoint) &&
      std::ranges::none_of(common, is_source))
    common.insert(common.begin(), {"routing", source_of_any_checkpoint(runs.front())});
  return common;
}

std::vector<std::string> joint_notes(Runs runs) {
  std::vector<std::string> notes;
  std::map<std::string, std::size_t> count;
  for (const Summary& run : runs) {
    std::vector<std::string> own = notes_of(run.settings, run.notes);
    if (run.modelled && !memory_warning(run.settings, *run.modelled).empty())
      own.push_back(memory_warning(run.settings, *run.modelled));
    if (run.steps_done < run.settings.steps) own.push_back(run.file + " has " + steps_text(run));
    if (run.timing && run.timing->includes_warmup)
      own.emplace_back("the measured times are of warm-up steps");
    for (std::size_t r = 0; run.timing && r < run.timing->ranks.size(); ++r) {
      if (run.timing->ranks[r].slow) {
        own.push_back(
            fmt::format("rank {} on {} is slower than its work explains", r, run.timing->hosts[r]));
      }
    }
    for (const std::string& note : own) {
      if (count[note]++ == 0) notes.push_back(note);
    }
  }
  for (std::string& note : notes) {
    if (const std::size_t n = count[note]; n < runs.size())
      note += fmt::format(" ({} of {} runs)", n, runs.size());
  }
  return notes;
}

}  // namespace switchyard
