#include "families/quirks.h"

#include "families/decoder.h"
#include "families/unknown_keys.h"
#include "families/usual_keys.h"

namespace switchyard {
namespace {

std::int32_t count32(const ConfigReader& config, ConfigReader::Keys keys, std::int64_t fallback) {
  return static_cast<std::int32_t>(config.count(keys, fallback));
}

}  // namespace

void gate_each_element(const ConfigReader& /*config*/, AttentionLayer& layer) {
  layer.extra_weights += 1.0 * layer.shape.d_model * layer.shape.heads * layer.shape.value_width;
}

void gate_each_head(const ConfigReader& /*config*/, AttentionLayer& layer) {
  layer.extra_weights += 1.0 * layer.shape.d_model * layer.shape.heads;
}

void gate_as_configured(const ConfigReader& config, AttentionLayer& layer) {
  if (layer.kind == mixer::kSliding) {
    layer.shape.heads = count32(
        config, {"num_sliding_attention_heads", "attention_other_setting.num_attention_heads"},
        layer.shape.heads);
  }
  const nlohmann::json* const gating = config.find({"gating"});
  const bool by_head = gating == nullptr || *gating == true || *gating == "per-head";
  (by_head ? gate_each_head : gate_each_element)(config, layer);
}

void deepseek_v4_attention(const ConfigReader& config, AttentionLayer& layer) {
  const AttentionShape& shape = layer.shape;
  const double d = shape.d_model;
  // One head is both key and value, and the output passes through a latent for each group of heads.
  const double latent = config.size({"o_lora_rank"});
  layer.extra_weights =
      shape.width() * (latent - d) + config.size({"o_groups"}) * latent * d - d * shape.head_width;
  layer.window = config.size(usual::kWindow);
  if (layer.kind == mixer::kCompressed) {
    layer.extra_weights += 2 * d * shape.head_width;
    layer.index_width =
        2 * shape.width() /
        std::max(1.0, config.size({"compress_rates.heavily_compressed_attention"}, 128));
  } else if (layer.kind == mixer::kCompressedSparse) {
    const double heads = config.size({"index_n_heads"});
    const double width = config.size({"index_head_dim"});
    layer.extra_weights +=
        4 * d * (shape.head_width + width) + heads * (shape.query_rank * width + d);
    layer.window += config.size({"index_topk"});
    layer.index_width =
        heads * width /
        std::max(1.0, config.size({"compress_rates.compressed_sparse_attention"}, 4));
  }
}

void gemma4_attention(const ConfigReader& config, AttentionLayer& layer) {
  if (layer.kind != mixer::kFull) return;
  AttentionShape& shape = layer.shape;
  const bool keys_are_values = config.flag({"attention_k_eq_v"}, false);
  if (config.find({"per_layer_config"}) == nullptr) {
    shape.head_width = shape.value_width = count32(config, {"global_head_dim"}, 512);
    if (keys_are_values)
      shape.kv_heads = count32(config, {"num_global_key_value_heads"}, shape.kv_heads);
  }
  if (keys_are_values)
    layer.extra_weights -= 1.0 * shape.d_model * shape.kv_heads * shape.value_width;
}

void kimi_attention(const ConfigReader& config, AttentionLayer& layer) {
  if (config.flag({"mla_use_output_gate"}, false)) gate_each_element(config, layer);
}

void mimo_attention(const ConfigReader& config, AttentionLayer& layer) {
  if (layer.kind != mixer::kSliding) return;
  AttentionShape& shape = layer.shape;
  shape.heads = count32(config, {"swa_num_attention_heads"}, shape.heads);
  shape.kv_heads = count32(config, {"swa_num_key_value_heads"}, std::int64_t{2} * shape.kv_heads);
  shape.head_width = count32(config, {"swa_head_dim"}, shape.head_width);
  shape.value_width = count32(config, {"swa_v_head_dim"}, shape.value_width);
}

void leave_ungated(ConfigReader& config) { config.set("model.activation", "relu"); }

/// Only its softmax is always normalised.
void finish_cohere(ConfigReader& config) {
  if (config.text(usual::kScore) == "sigmoid" && !config.flag(usual::kNormalize, true))
    config.unset("routing.normalize");
}

/// It divides the weights by their p-norm.
void finish_dbrx(ConfigReader& config) {
  config.read_part("routing.normalize", [&] {
    const char* const key = "ffn_config.moe_normalize_expert_weights";
    const bool is_null = config.find({key}) == nullptr && config.find({"ffn_config"}) != nullptr &&
                         config.find({"ffn_config"})->contains("moe_normalize_expert_weights");
    if (is_null) return;
    if (config.number({key}).value_or(1) != 1) refuse("{}: \"{}\" is not 1", config.origin(), key);
    config.set("routing.normalize", "before");
  });
}

/// It either normalises its weights or scales them.
void finish_deepseek_v2(ConfigReader& config) {
  if (config.flag(usual::kNormalize, config.text(usual::kMethod) == "noaux_tc"))
    config.unset("routing.scale");
}

void finish_deepseek_v4(ConfigReader& config) {
  const nlohmann::json* const types = config.find(usual::kFeedForwardTypes);
  const std::int64_t hashed = types != nullptr
                                  ? std::count(types->begin(), types->end(), "hash_moe")
                                  : config.count({"num_hash_layers"}, 0);
  if (hashed == 0) return;
  config.out.notes.push_back(fmt::format(
      "in {} of this model a table of token ids picks the experts; only a trace of ids has that",
      counted(hashed, "layer")));
}

/// As its authors' code reads it. Its counts of experts and of choices include the shared ones.
void finish_emo(ConfigReader& config) {
  refuse_keys(config, {"num_experts_per_layer", "always_active_experts_per_layer"},
              "model.experts");
  if (const auto always = config.list({"always_active_experts"}); always && !always->empty())
    config.set("model.shared_experts", std::ssize(*always));
  for (const char* setting : {"model.experts", "routing.top_k"}) {
    config.read_part(setting, [&] {
      config.set(setting, config.get(setting) - config.get("model.shared_experts"));
    });
  }
}

/// Each block's dense network runs beside its experts.
void finish_gemma4(ConfigReader& config) {
  refuse_keys(config, {"hidden_size_per_layer_input"}, "whole.vocabulary");
  refuse_keys(config, {"num_kv_shared_layers"}, "whole.attention_weights");
  config.read_part("model.shared_experts",
                   [&] { set_shared_width(config, config.count(usual::kDenseWidth)); });
}

void finish_hunyuan(ConfigReader& config) {
  refuse_keys(config, {"use_cla"}, "whole.attention_weights");
}

void finish_llama4(ConfigReader& config) { config.set("routing.weight_on", "input"); }

void finish_mistral_large(ConfigReader& config) {
  const auto sources = config.list({"kv_source_layers"}).value_or(std::vector<double>());
  if (std::set(sources.begin(), sources.end()).size() < sources.size())
    refuse_keys(config, {"kv_source_layers"}, "whole.attention_weights");
}

void finish_muse_spark(ConfigReader& config) {
  config.read_part("model.expert_latent",
                   [&] { config.set("model.expert_latent", config.count({"moe_hidden_size"})); });
}

void finish_phimoe(ConfigReader& config) {
  config.out.notes.emplace_back(
      "this model weights its choices by SparseMixer; a gate here picks the same experts, but "
      "weights them by their softmax");
}

}  // namespace switchyard
