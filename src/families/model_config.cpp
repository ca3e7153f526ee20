#include "families/model_config.h"

#include "families/decoder.h"
#include "families/t5.h"
#include "families/unknown_keys.h"
#include "families/usual_keys.h"

namespace switchyard {
namespace {

/// Python writes Infinity, -Infinity and NaN, which JSON lacks. Here they become text.
std::string with_constants_quoted(std::string_view text) {
  std::string json;
  bool inside = false;
  while (!text.empty()) {
    std::size_t length = inside && text.front() == '\\' ? 2 : 1;
    inside = inside != (text.front() == '"');
    const char* quote = "";
    for (const std::string_view constant : {"Infinity", "-Infinity", "NaN"}) {
      if (!inside && text.starts_with(constant)) length = constant.size(), quote = "\"";
    }
    json.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(std::min(length, text.size()));
  }
  return json;
}

void read_unknown_family(ConfigReader& config) {
  const std::string type = printable(config.out.family.substr(0, 60));
  refuse_unknown_keys(config);
  const Family& family = nearest_family(config.out.family);
  read_decoder(config, family);
  std::vector<std::string> assumed = {"gated experts", "attention without a gate"};
  if (config.find(usual::kScore) == nullptr) assumed.emplace_back("softmax scores");
  if (config.find(usual::kNormalize) == nullptr)
    assumed.emplace_back("weights that are not normalised");
  config.out.notes.push_back(
      fmt::format("the config's model_type \"{}\" is not a known one; where its keys are silent, "
                  "it is taken {}",
                  type,
                  family.types.empty()
                      ? "to have " + joined(assumed, ", ")
                      : fmt::format("for {}", family.types.substr(0, family.types.find(' ')))));
}

}  // namespace

std::filesystem::path config_file(const std::filesystem::path& path) {
  return is_directory(path) ? path / "config.json" : path;
}

nlohmann::json parse_config_json(std::string_view text, const std::string& origin) {
  return parse_json(with_constants_quoted(text), origin, "is not JSON");
}

ModelConfig parse_model_config(std::string_view text, const std::string& origin,
                               const IsSettled& is_settled) {
  const nlohmann::json root = parse_config_json(text, origin);
  ConfigReader config(root, origin, is_settled);
  const std::string& type = config.out.family;
  if (type == "mt5" || type == "umt5" || type == "longt5")
    refuse(R"({}: of T5's kin, "{}" is not read; "t5" and "switch_transformers" are)", origin,
           type);

  if (type == "t5") {
    read_t5(config);
  } else if (type == "switch_transformers") {
    read_switch_transformers(config);
  } else if (const Family* const known = find_family(type)) {
    read_decoder(config, *known);
    check_unread_keys(config);
  } else {
    read_unknown_family(config);
  }
  config.read_part("whole.vocabulary",
                   [&] { config.set("whole.vocabulary", config.count(usual::kVocabulary, 0)); });
  return std::move(config.out);
}

}  // namespace switchyard
