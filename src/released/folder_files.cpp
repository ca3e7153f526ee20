#include "released/folder_files.h"

#include <fnmatch.h>

#include "core/files.h"
#include "families/usual_keys.h"
#include "formats/json_section.h"

namespace switchyard {

bool FolderFiles::has_place_for(const std::string& name) {
  constexpr std::array kPatterns = {
      "config.json",         "generation_config.json",  "tokenizer_config.json",
      "chat_template.jinja", "special_tokens_map.json", "configuration_*.py",
      "modeling_*.py"};
  return name.find('\0') == std::string::npos &&
         std::ranges::any_of(kPatterns, [&](const char* pattern) {
           return fnmatch(pattern, name.c_str(), FNM_PATHNAME) == 0;
         });
}

FolderFiles FolderFiles::read(const std::filesystem::path& folder) {
  FolderFiles files;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder)) {
    if (has_place_for(file.filename())) files[file.filename()] = read_file(file, kConfigLimit);
  }
  return files;
}

FolderFiles FolderFiles::parse(std::string_view json, const std::string& where) {
  FolderFiles files;
  if (json.empty()) return files;
  const nlohmann::json all = parse_json(json, where, "is damaged: its origin is not JSON");
  const JsonSection section(all, where + ": its origin");
  section.expect(all.is_object() && all.contains("config.json"), "an object with a config.json");
  for (const auto& item : all.items()) {
    section[item.key()].expect(has_place_for(item.key()), "left out");
    files[item.key()] = section[item.key()].text();
  }
  return files;
}

std::string FolderFiles::json() const {
  if (empty()) return {};
  return nlohmann::json(static_cast<const map&>(*this))
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::vector<std::int32_t> FolderFiles::end_tokens(const std::string& where) const {
  for (const char* name : {"generation_config.json", "config.json"}) {
    if (!contains(name)) continue;
    const std::string origin = fmt::format("{} ({})", where, name);
    const nlohmann::json config = parse_config_json(at(name), origin);
    const JsonSection ids = JsonSection(config, origin)["eos_token_id"];
    if (ids.is_null()) continue;
    std::vector<std::int32_t> tokens;
    for (const JsonSection& id : ids.value().is_array() ? ids.items() : std::vector{ids})
      tokens.push_back(id.whole(-1, INT32_MAX));
    return tokens;
  }
  return {};
}

std::int32_t FolderFiles::context(const std::string& where) const {
  if (empty()) return INT32_MAX;
  const std::string origin = where + " (config.json)";
  const nlohmann::json config = parse_config_json(at("config.json"), origin);
  const JsonSection tokens = JsonSection(config, origin)["max_position_embeddings"];
  return tokens.is_null() ? INT32_MAX : tokens.whole(1, INT32_MAX);
}

std::string changed_config(std::string_view text, const std::string& where,
                           const ConfigChanges& changes) {
  nlohmann::json config = parse_config_json(text, where);
  const std::string type = JsonSection(config, where)["model_type"].text();
  if (type == "llama" && changes.experts > 1) {
    config["model_type"] = "mixtral";
    config["architectures"] = {"MixtralForCausalLM"};
    // The two families' defaults differ.
    config["num_key_value_heads"] = changes.kv_heads;
    config["rms_norm_eps"] = changes.norm_epsilon;
    config["rope_theta"] = changes.rope_base;
    config["sliding_window"] = nullptr;
    config["num_local_experts"] = changes.experts;
  }
  if (config["model_type"] != "llama") {
    const std::int32_t counted_too = type == "emo" ? changes.shared_experts : 0;
    for (const char* key : usual::kExperts) {
      if (config.contains(key)) config[key] = changes.experts + counted_too;
    }
    config["num_experts_per_tok"] = changes.top_k + counted_too;
  }
  if (config.contains("norm_topk_prob")) config["norm_topk_prob"] = changes.normalizes;
  if (type == "deepseek_v3" || type == "glm4_moe") {
    config["n_group"] = changes.expert_groups;
    config["topk_group"] = changes.groups_kept;
    config["routed_scaling_factor"] = changes.scale;
    config["num_nextn_predict_layers"] = 0;
    config.erase("num_mtp_layers");
  }
  config["tie_word_embeddings"] = changes.tied_embeddings;
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = changes.bf16 ? "bfloat16" : "float32";
  }
  return config.dump(2) + '\n';
}

}  // namespace switchyard
