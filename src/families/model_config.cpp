#include "families/model_config.h"

#include "families/families.h"

namespace switchyard {

std::filesystem::path config_file(const std::filesystem::path& path) {
  return is_directory(path) ? path / "config.json" : path;
}

ModelConfig parse_model_config(std::string_view text, const std::string& origin) {
  const nlohmann::json root = parse_json(text, origin, "is not JSON");
  ConfigReader config(root, origin);
  const std::string& type = config.out.family;
  if (type == "mt5" || type == "umt5" || type == "longt5")
    refuse(R"({}: of T5's kin, "{}" is not read; "t5" and "switch_transformers" are)", origin,
           type);

  if (const Family* const known = std::ranges::find(kFamilies, type, &Family::model_type);
      known != std::end(kFamilies)) {
    known->read(config);
  } else {
    const Family* const kin = std::ranges::find_if(kFamilies, [&](const Family& family) {
      return family.has_kin && type.starts_with(family.model_type);
    });
    (kin != std::end(kFamilies) ? kin->read : read_usual_keys)(config);
    config.out.notes.push_back(fmt::format(
        "the config's model_type \"{}\" is not a known one, so only the usual keys were read; "
        "check the [model] and [routing] that --dry-run prints",
        type));
  }
  config.set("whole.vocabulary", config.count({"vocab_size"}, 0));
  return std::move(config.out);
}

}  // namespace switchyard
