#include "families/config_reader.h"

namespace switchyard {
namespace {

const nlohmann::json& language_model(const nlohmann::json& root) {
  const nlohmann::json* config = &root;
  for (const char* key : {"thinker_config", "text_config", "llm_config", "language_config"}) {
    if (config->contains(key) && (*config)[key].is_object()) config = &(*config)[key];
  }
  return *config;
}

const nlohmann::json* nested_member(const nlohmann::json& object, std::string_view key) {
  const std::size_t dot = key.find('.');
  const auto found = object.find(key.substr(0, dot));
  if (found == object.end()) return nullptr;
  return dot == std::string_view::npos ? &*found : nested_member(*found, key.substr(dot + 1));
}

}  // namespace

ConfigReader::ConfigReader(const nlohmann::json& root, std::string origin,
                           const IsSettled& is_settled)
    : root_(root),
      config_(language_model(root)),
      origin_(std::move(origin)),
      is_settled_(is_settled) {
  out.family = text({"model_type"});
  if (const auto* outer = find_outer({"model_type"});
      out.family.empty() && outer != nullptr && outer->is_string())
    out.family = *outer;
}

void ConfigReader::assume(std::string_view defaults) {
  defaults_ = nlohmann::json::parse(fmt::format("{{{}}}", defaults));
}

ConfigReader::Entry ConfigReader::entry(Keys keys) const {
  for (const std::string_view key : keys) read_.emplace(key.substr(0, key.find('.')));
  for (const nlohmann::json* object : {&config_, &defaults_}) {
    bool is_null = false;
    for (const char* key : keys) {
      const nlohmann::json* const value = nested_member(*object, key);
      if (value != nullptr && !value->is_null()) return {key, value};
      is_null = is_null || value != nullptr;
    }
    if (is_null) break;
  }
  return {};
}

std::int64_t ConfigReader::count(Keys keys, std::optional<std::int64_t> fallback) const {
  auto [key, value] = entry(keys);
  if (value == nullptr) {
    if (fallback) return *fallback;
    const std::vector<std::string> names(keys.begin(),
                                         keys.begin() + std::min<std::size_t>(keys.size(), 3));
    refuse("{}: has no \"{}\", as the config of an MoE model does", origin_,
           joined(names, "\" or \""));
  }
  if (value->is_array() && !value->empty() && value->front().is_number()) {
    if (std::count(value->begin(), value->end(), value->front()) < std::ssize(*value))
      refuse("{}: \"{}\" has several values, but all layers here are alike", origin_, key);
    value = &value->front();
  }
  if (!is_whole(*value, fallback ? 0 : 1, 1 << 24))
    refuse("{}: \"{}\" must be a whole number up to 16,777,216", origin_, key);
  return value->get<std::int64_t>();
}

std::optional<double> ConfigReader::number(Keys keys) const {
  const auto [key, value] = entry(keys);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number()) refuse("{}: \"{}\" must be a finite number", origin_, key);
  return value->get<double>();
}

bool ConfigReader::flag(Keys keys, bool fallback) const {
  const auto [key, value] = entry(keys);
  if (value != nullptr && !value->is_boolean())
    refuse("{}: \"{}\" must be true or false", origin_, key);
  return value != nullptr ? value->get<bool>() : fallback;
}

std::string ConfigReader::text(Keys keys) const {
  const nlohmann::json* const value = find(keys);
  return value != nullptr && value->is_string() ? value->get<std::string>() : "";
}

std::optional<std::vector<double>> ConfigReader::list(Keys keys) const {
  const auto [key, value] = entry(keys);
  if (value == nullptr) return std::nullopt;
  const std::string where = fmt::format("{}: \"{}\"", origin_, key);
  const auto values = [&](const nlohmann::json& items) {
    return items.empty() ? std::vector<double>() : numbers_of(items, where).values;
  };
  if (!value->is_string()) return values(*value);
  return values(parse_json(fmt::format("[{}]", text(keys)), where, "is not a list of numbers"));
}

std::optional<std::string> ConfigReader::letters(Keys keys, std::int64_t layers,
                                                 std::initializer_list<Meaning> meanings) const {
  const Entry found = entry(keys);
  if (found.value == nullptr || found.value->empty()) return std::nullopt;
  std::string all;
  const auto add = [&](const std::string& element) {
    const Meaning* const known = std::ranges::find(meanings, element, &Meaning::element);
    if (known == meanings.end()) {
      refuse(R"({}: "{}" has "{}" for layer {}, which is not understood)", origin_, found.key,
             printable(element.substr(0, 60)), all.size());
    }
    all += known->letter;
  };
  if (found.value->is_string()) {
    for (const char letter : text(keys)) add({letter});
  } else {
    for (const nlohmann::json& item : *found.value)
      add(item.is_string()      ? item.get<std::string>()
          : item.is_primitive() ? item.dump()
                                : "a list");
  }
  if (std::ssize(all) < layers) {
    refuse("{}: \"{}\" has {}, but the model has {}", origin_, found.key,
           counted(std::ssize(all), "layer"), layers);
  }
  // Any further ones are for multi-token prediction.
  if (layers > 0) all.resize(layers);
  return all;
}

void ConfigReader::read_part(const char* setting, const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    if (!is_settled(setting)) refuse("{}; to go on, set {} yourself", error.what(), setting);
    out.notes.push_back(fmt::format("{}, so check {}", error.what(), setting));
  }
}

void ConfigReader::set(const char* setting, decltype(Node::value) value) {
  unset(setting);
  out.settings.push_back({std::move(value), setting, origin_});
}

void ConfigReader::unset(const char* setting) {
  std::erase_if(out.settings, [&](const Node& node) { return node.key == setting; });
}

std::int64_t ConfigReader::get(const char* setting) const {
  const auto found = std::ranges::find(out.settings, setting, &Node::key);
  if (found == out.settings.end()) refuse("{}: does not give {}", origin_, setting);
  return std::get<std::int64_t>(found->value);
}

}  // namespace switchyard
