#include "config/settings.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "core/error.h"
#include "routers/registry.h"

namespace switchyard {
namespace {

/// Any name has one, so that a result opens without the router that declared it.
const Setting& router_setting(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, Setting> all;
  const Setting::Codec codec{"a number",
                             [name](const Node& node, Settings& s) {
                               s.routing.gate.settings[name] = node.number(-1e300, 1e300);
                             },
                             [name](const Settings& s) -> std::optional<Setting::Value> {
                               const RouterSettings& values = s.routing.gate.settings;
                               return values.contains(name)
                                          ? std::optional<Setting::Value>(values.at(name))
                                          : std::nullopt;
                             }};
  const std::lock_guard lock(mutex);
  return all.try_emplace(name, Setting{kRouterSection + name, codec, ""}).first->second;
}

}  // namespace

std::vector<std::reference_wrapper<const Setting>> settings_in(
    const std::vector<const Settings*>& all) {
  std::set<std::string> names;
  for (const Settings* s : all) {
    for (const auto& entry : s->routing.gate.settings) names.insert(entry.first);
  }
  std::vector<std::reference_wrapper<const Setting>> settings(declared_settings().begin(),
                                                              declared_settings().end());
  for (const std::string& name : names) settings.emplace_back(router_setting(name));
  return settings;
}

std::optional<Node> Setting::get(const Settings& settings) const {
  auto value = codec.write(settings);
  if (!value) return std::nullopt;
  return Node{std::move(*value), key};
}

const Setting& find_setting(std::string_view key, std::string_view where) {
  const auto all = declared_settings();
  if (const auto found = std::ranges::find(all, released_name(key), &Setting::key);
      found != all.end())
    return *found;
  if (const std::string name(key.substr(key.find('.') + 1));
      key.starts_with(kRouterSection) && is_plain_name(name))
    return router_setting(name);
  if (key == "parallel.data")
    refuse("{}: leave out parallel.data; data parallelism takes the devices that are left", where);
  std::vector<std::string> keys;
  for (const Setting& setting : all) {
    keys.push_back(setting.key);
    if (preferred_name(setting.key) != setting.key) keys.push_back(preferred_name(setting.key));
  }
  refuse("{}: unknown key \"{}\"; {}", where, key, suggestion(key, keys));
}

std::string value_of(const Settings& settings, std::string_view key) {
  const auto value = find_setting(key, "switchyard").get(settings);
  return value ? value->bare() : "";
}

std::string shown_value(const Settings& settings, std::string_view key) {
  return preferred_name(value_of(settings, key), released_name(key));
}

bool is_default(const Settings& settings, const std::string& key) {
  return value_of(settings, key) == value_of(Settings(), key);
}

std::string to_toml(const Settings& settings) {
  std::string text;
  std::string_view table;
  for (const Setting& setting : settings_in({&settings})) {
    const auto value = setting.get(settings);
    if (!value) continue;
    const std::string_view key = setting.key;
    const std::size_t dot = key.find('.');
    if (dot != std::string_view::npos && key.substr(0, dot) != table) {
      table = key.substr(0, dot);
      text += fmt::format("\n[{}]\n", table);
    }
    text += fmt::format("{} = {}\n", key.substr(dot + 1), value->toml());
  }
  return text;
}

}  // namespace switchyard
