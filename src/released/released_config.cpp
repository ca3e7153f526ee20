#include "released/released_config.h"

#include "families/decoder.h"
#include "families/usual_keys.h"
#include "released/family.h"
#include "released/rope_keys.h"

namespace switchyard {
namespace {

const Node* setting_in(const ConfigReader& config, std::string_view key) {
  const auto found = std::ranges::find(config.out.settings, key, &Node::key);
  return found == config.out.settings.end() ? nullptr : &*found;
}

const ReleasedFamily& released_family(const ConfigReader& config) {
  std::vector<std::string> types;
  for (const ReleasedFamily* family : kReleasedFamilies) {
    if (family->type == config.out.family) return *family;
    types.emplace_back(family->type);
  }
  refuse(
      "{}: its \"model_type\" is \"{}\", but only the weights of {}, switch_transformers and t5 "
      "run "
      "here; record another model's routing with switchyard.record",
      config.origin(), printable(config.out.family.substr(0, 60)), joined(types, ", "));
}

/// families/ reads these keys in any config, but this family's own code would pass them over.
void refuse_foreign_keys(const ConfigReader& config, const ReleasedFamily& family) {
  const bool sigmoid = !family.names.router_bias.empty();
  const Node* const score = setting_in(config, "routing.score");
  const bool greedy =
      !config.text(usual::kMethod).empty() && config.text(usual::kMethod) != "noaux_tc";
  if ((score == nullptr ? "softmax" : score->text()) != (sigmoid ? "sigmoid" : "softmax") ||
      (sigmoid && greedy)) {
    for (const char* key : usual::kScore) {
      if (config.text({key}) != (sigmoid ? "sigmoid" : "softmax")) refuse_if_set(config, key);
    }
    refuse_if_set(config, "topk_method");
  }
  for (const usual::Keys keys : {usual::kScale, usual::kGroups}) {
    for (const char* key : keys) {
      if (!sigmoid) refuse_if_set(config, key, 1);
    }
  }
  for (const char* key : usual::kLatent) refuse_if_set(config, key);
  if (setting_in(config, "model.shared_d_ff") != nullptr) {
    refuse(
        R"({}: its "shared_expert_intermediate_size" must be 1 to 64 times its "moe_intermediate_size")",
        config.origin());
  }
  if (setting_in(config, "model.rope_share") == nullptr &&
      RopeKeys(config).number("partial_rotary_factor", 1) != 1)
    refuse("{}: its \"partial_rotary_factor\" is not 1, which is not computed here",
           config.origin());
  if (setting_in(config, "whole.index_width") != nullptr) refuse_if_set(config, "layer_types");
}

void read_weights_rules(ConfigReader& config, const ReleasedFamily& family) {
  if (const std::string f = config.text(usual::kActivation);
      !f.empty() && f != "silu" && f != "swish" && f != "gelu_new" && f != "gelu_pytorch_tanh")
    refuse_if_set(config, "hidden_act");
  config.set("whole.vocabulary", config.count(usual::kVocabulary));
  config.set("model.heads", config.count(usual::kHeads));
  config.set("model.norm_epsilon", positive_number(config, {"rms_norm_eps"}, 1e-6));
  config.set("model.logit_scale", 1.0);
  RopeKeys(config).read(config);
  // Until a sequence outgrows the window, attention sees all of it.
  if (const Node* window = setting_in(config, "whole.window")) {
    const Node* const limit = setting_in(config, "model.max_length");
    config.set("model.max_length",
               std::min(std::get<std::int64_t>(window->value),
                        limit != nullptr ? config.get("model.max_length") : INT32_MAX));
  }
  if (family.read != nullptr) family.read(config);
  refuse_foreign_keys(config, family);
}

}  // namespace

ReleasedConfig parse_released_config(std::string_view text, const std::string& origin) {
  const nlohmann::json root = parse_config_json(text, origin);
  const IsSettled nothing_is_settled;
  ConfigReader config(root, origin, nothing_is_settled);
  if (config.find({"quantization_config"}) != nullptr) {
    refuse(
        "{}: has a \"quantization_config\", but only weights in bf16, float16 or float32 run here; "
        "use the model's unquantised release",
        origin);
  }
  if (config.out.family.ends_with("t5") || config.out.family == "switch_transformers") {
    ReleasedConfig t5{parse_model_config(text, origin)};
    if (!t5.unsupported.empty()) refuse("{}: cannot be run: {}", origin, t5.unsupported);
    return t5;
  }

  const ReleasedFamily& family = released_family(config);
  const Family* const known = find_family(family.type);
  Family shape = known != nullptr ? *known : Family{family.type};
  const std::string defaults =
      fmt::format("{}{}{}", shape.defaults, shape.defaults.empty() ? "" : ", ", family.defaults);
  shape.defaults = defaults;
  read_decoder(config, shape);
  read_weights_rules(config, family);

  ReleasedConfig released{
      {},
      family.names,
      std::min<std::int64_t>(config.count({"num_nextn_predict_layers", "num_mtp_layers"}, 0), 64)};
  released.names.interleaved_rope = config.flag({"rope_interleave"}, false);
  static_cast<ModelConfig&>(released) = std::move(config.out);
  return released;
}

}  // namespace switchyard
