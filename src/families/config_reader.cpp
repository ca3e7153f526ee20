#include "families/config_reader.h"

namespace switchyard {

ConfigReader::ConfigReader(const nlohmann::json& root, std::string origin)
    : root_(root),
      config_(root.contains("text_config") && root["text_config"].is_object() ? root["text_config"]
                                                                              : root),
      origin_(std::move(origin)) {
  out.family = text({"model_type"});
  if (const auto* outer = find_outer({"model_type"});
      out.family.empty() && outer != nullptr && outer->is_string())
    out.family = *outer;
}

std::int64_t ConfigReader::count(Keys keys, std::optional<std::int64_t> fallback) const {
  for (const char* key : keys) {
    const nlohmann::json* const value = find({key});
    if (value == nullptr) continue;
    if (!is_whole(*value, fallback ? 0 : 1, 1 << 24))
      refuse("{}: \"{}\" must be a whole number up to 16,777,216", origin_, key);
    return value->get<std::int64_t>();
  }
  if (fallback) return *fallback;
  const std::vector<std::string> names(keys.begin(), keys.end());
  refuse("{}: has no \"{}\", as the config of an MoE model does", origin_,
         joined(names, "\" or \""));
}

bool ConfigReader::flag(const char* key, bool fallback) const {
  const nlohmann::json* const value = find({key});
  if (value != nullptr && !value->is_boolean())
    refuse("{}: \"{}\" must be true or false", origin_, key);
  return value != nullptr ? value->get<bool>() : fallback;
}

std::string ConfigReader::text(Keys keys) const {
  const nlohmann::json* const value = find(keys);
  return value != nullptr && value->is_string() ? value->get<std::string>() : "";
}

std::optional<std::vector<double>> ConfigReader::list(const char* key) const {
  const nlohmann::json* const value = find({key});
  if (value == nullptr) return std::nullopt;
  if (value->empty()) return std::vector<double>();
  return numbers_of(*value, fmt::format("{}: \"{}\"", origin_, key)).values;
}

void ConfigReader::set(const char* setting, decltype(Node::value) value) {
  unset(setting);
  out.settings.push_back({std::move(value), setting, origin_});
}

void ConfigReader::unset(const char* setting) {
  std::erase_if(out.settings, [&](const Node& node) { return node.key == setting; });
}

std::int64_t ConfigReader::get(const char* setting) const {
  return std::get<std::int64_t>(std::ranges::find(out.settings, setting, &Node::key)->value);
}

}  // namespace switchyard
