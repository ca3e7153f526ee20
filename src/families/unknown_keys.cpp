#include "families/unknown_keys.h"

#include <map>

#include "families/usual_keys.h"

namespace switchyard {
namespace {

/// Parts of the names of keys that change no count, width or choice of the language model.
constexpr ConfigReader::Keys kHarmlessWords = {
    "drop",          "_eps",
    "loss",          "coef",
    "aux",           "jitter",
    "noise",         "rope",
    "rotary",        "position",
    "bias",          "token_id",
    "init",          "output_attentions",
    "output_hidden", "output_router",
    "output_scores", "flash",
    "prenorm",       "_norm",
    "seq_len",       "checkpoint",
    "_impl",         "backend",
    "parallel",      "vit_",
    "use_cache",     "dtype",
    "fp32",          "softcap",
    "nextn",         "mtp",
    "qk_norm",       "layernorm",
    "layer_norm",    "multiplier",
    "swiglu_",       "clip",
    "quantiz",       "implementation",
    "capacity",      "vision",
    "audio",         "image",
    "video",         "beam",
    "no_repeat",     "temperature",
    "attn_scale",    "attention_scale",
    "_alpha",        "_beta",
    "overlap",       "kernels",
    "chunk_size",
};
/// These outweigh those above.
constexpr ConfigReader::Keys kNeverHarmless = {"attention_chunk", "ffn_dim",   "gated_norm",
                                               "moe_norm",        "_normaliz", "shared_exp"};
/// Those that transformers writes into any config.
constexpr ConfigReader::Keys kGenericWords = {"_id",         "length", "penalty", "top_p",
                                              "typical_p",   "top_k",  "return",  "label",
                                              "pretraining", "ep_size"};
/// Keys of known families that their code ignores, or that shape nothing which is costed.
constexpr ConfigReader::Keys kIdleKeys = {"attention_value_scale",
                                          "attention_chunk_size",
                                          "attn_output_gate",
                                          "attn_res_block_size",
                                          "dense_list",
                                          "block_size",
                                          "cla_share_factor",
                                          "enable_moe_block",
                                          "index_kpool_always_select_tail",
                                          "index_local_blocks",
                                          "kda_safe_gate",
                                          "linear_lower_bound",
                                          "mamba_d_head",
                                          "mamba_hidden_act",
                                          "mlp_intermediate_size",
                                          "moe_gate",
                                          "moe_norm_min",
                                          "moe_shared_expert_overlap",
                                          "org_vocab_size",
                                          "prefix_dense_sliding_window_pattern",
                                          "qk_scale_factor",
                                          "query_pre_attn_scalar",
                                          "shared_expert_combination_strategy",
                                          "shared_moe_mode",
                                          "use_bidirectional_attention",
                                          "use_mixed_mlp_moe",
                                          "vocab_size_per_layer_input"};
/// Rules from which a config's lists of layers were made.
constexpr ConfigReader::Keys kListedKeys = {"full_attention_interval",
                                            "global_attention_every_n_layers",
                                            "global_attn_every_n_layers",
                                            "index_skip_topk_offset",
                                            "index_topk_freq",
                                            "layer_group_size",
                                            "sliding_window_pattern"};
/// A later model often keeps its family's model_type. These words have then meant other experts.
constexpr ConfigReader::Keys kGraveWords = {
    "latent", "expert_hidden", "expert_dim", "expert_ffn", "moe_hidden", "zero_expert", "ngram"};

/// Parts of names that speak of a setting. The first that fits counts.
struct ShapingWords {
  ConfigReader::Keys words;
  const char* setting;
  const char* beside = "";  ///< what else to set
};
constexpr ConfigReader::Keys kAttentionWords = {
    "attn",    "attention", "head",   "kv_",    "qk_",    "lora", "mamba",
    "ssm",     "conv",      "linear", "window", "index_", "cla_", "use_cla",
    "use_mla", "_kv",       "query",  "mqa",    "gqa",    "swa_", "sliding"};
constexpr ConfigReader::Keys kSharedWords = {"share", "residual_m", "use_residual", "moe_residual"};
constexpr ConfigReader::Keys kTieWords = {"tie_", "tied", "tying", "share_emb", "share_input"};
constexpr ConfigReader::Keys kNormalizeWords = {"renorm", "normaliz", "norm_expert", "norm_top"};
constexpr ConfigReader::Keys kGroupWords = {"group"};
constexpr ConfigReader::Keys kLayerWords = {"layer",  "block",   "dense",  "sparse",  "pattern",
                                            "hybrid", "encoder", "is_moe", "use_moe", "enable_moe",
                                            "loop",   "every",   "freq",   "interval"};
constexpr ConfigReader::Keys kLatentWords = {"latent", "moe_hidden", "expert_hidden"};
constexpr ConfigReader::Keys kActivationWords = {"glu", "gated", "act_fn", "activation"};
constexpr ConfigReader::Keys kVocabularyWords = {"ngram", "vocab", "embed_dim", "embedding_size"};
constexpr ConfigReader::Keys kWidthWords = {"intermediate", "hidden", "ffn",   "mlp",
                                            "d_ff",         "_dim",   "width", "rank"};
constexpr ConfigReader::Keys kChoiceWords = {"topk",    "_top_k", "top_k_",
                                             "per_tok", "active", "select"};
constexpr ConfigReader::Keys kRouterWords = {"rout", "gat", "scor", "sigmoid", "softmax"};
constexpr ConfigReader::Keys kExpertWords = {"expert", "moe"};
constexpr ShapingWords kShapingWords[] = {
    {kAttentionWords, "whole.attention_weights"},
    {kTieWords, "whole.tied_embeddings"},
    {kNormalizeWords, "routing.normalize"},
    {kSharedWords, "model.shared_experts"},
    {kLayerWords, "whole.moe_layers", " and whole.dense_layers"},
    {kLatentWords, "model.expert_latent"},
    {kActivationWords, "model.activation"},
    {kVocabularyWords, "whole.vocabulary"},
    {kWidthWords, "model.d_ff"},
    {kChoiceWords, "routing.top_k"},
    {kGroupWords, "routing.expert_groups", " and routing.groups_kept"},
    {kRouterWords, "routing.score"},
    {kExpertWords, "model.experts"}};

bool has_any_word(std::string_view key, ConfigReader::Keys words) {
  return std::ranges::any_of(
      words, [&](const char* word) { return key.find(word) != std::string_view::npos; });
}

bool is_turned_off(std::string_view key, const nlohmann::json& value) {
  // These take away what is otherwise assumed.
  if (value == false)
    return !has_any_word(key, {"is_moe", "use_moe", "enable_moe", "glu", "gated"});
  if (value == true) return has_any_word(key, {"is_moe", "use_moe", "enable_moe"});
  return value.empty() || value == 0 ||
         (value == 1 && has_any_word(key, {"every", "freq", "interval"}));
}

bool is_usual(std::string_view key) {
  return std::ranges::any_of(usual::kAll,
                             [&](usual::Keys keys) { return std::ranges::count(keys, key) > 0; });
}

using KeysByKind = std::map<const ShapingWords*, std::vector<std::string>>;

/// Numbers and flags whose names say nothing come under null.
void add_unusual_keys(const nlohmann::json& object, const std::string& prefix, KeysByKind& found) {
  for (const auto& entry : object.items()) {
    const std::string& key = entry.key();
    const nlohmann::json& value = entry.value();
    if (key.starts_with('_') || (prefix.empty() && is_usual(key)) || is_turned_off(key, value) ||
        (has_any_word(key, kHarmlessWords) && !has_any_word(key, kNeverHarmless)))
      continue;
    const std::string name = printable((prefix + key).substr(0, 60));
    const ShapingWords* const kind = std::ranges::find_if(
        kShapingWords, [&](const ShapingWords& one) { return has_any_word(key, one.words); });
    if (kind != std::end(kShapingWords)) {
      found[kind].push_back(name);
    } else if (has_any_word(key, kGenericWords)) {
      continue;
    } else if (value.is_object()) {
      add_unusual_keys(value, prefix + key + ".", found);
    } else if (!value.is_string() && key != "architectures") {
      found[nullptr].push_back(name);
    }
  }
}

/// By the setting that they speak of.
KeysByKind unusual_keys(const ConfigReader& config) {
  KeysByKind found;
  if (config.own_keys().is_object()) add_unusual_keys(config.own_keys(), "", found);
  return found;
}

std::string not_understood(const ConfigReader& config, std::span<const std::string> keys) {
  constexpr std::size_t kMostNamed = 8;
  return fmt::format(
      R"({}: "{}"{} may shape the model, but {} not understood for the model_type "{}")",
      config.origin(), joined(keys.first(std::min(keys.size(), kMostNamed)), "\", \""),
      keys.size() > kMostNamed ? " and others" : "", keys.size() > 1 ? "are" : "is",
      printable(config.out.family.substr(0, 60)));
}

void refuse_named(ConfigReader& config, std::span<const std::string> keys, const char* setting) {
  if (!keys.empty()) config.read_part(setting, [&] { refuse("{}", not_understood(config, keys)); });
}

}  // namespace

void refuse_keys(ConfigReader& config, ConfigReader::Keys keys, const char* setting) {
  std::vector<std::string> found;
  for (const char* key : keys) {
    const nlohmann::json* const value = config.find({key});
    if (value != nullptr && !is_turned_off(key, *value)) found.emplace_back(key);
  }
  refuse_named(config, found, setting);
}

void check_unread_keys(ConfigReader& config) {
  std::vector<std::string> doubtful;
  for (const auto& [kind, names] : unusual_keys(config)) {
    if (kind == nullptr) continue;
    std::vector<std::string> grave;
    for (const std::string& name : names) {
      if (config.was_read(name.substr(0, name.find('.'))) ||
          std::ranges::count(kIdleKeys, name) > 0 || std::ranges::count(kListedKeys, name) > 0)
        continue;
      (has_any_word(name, kGraveWords) ? grave : doubtful).push_back(name);
    }
    refuse_named(config, grave, kind->setting);
  }
  if (!doubtful.empty())
    config.out.notes.push_back(not_understood(config, doubtful) + ", so check the model's shape");
}

void refuse_unknown_keys(ConfigReader& config) {
  // One refusal names them all, so that a user need not find them one by one.
  std::vector<std::string> keys;
  std::vector<std::string> settings;
  for (const auto& [kind, names] : unusual_keys(config)) {
    if (kind == nullptr) {
      config.out.notes.push_back(not_understood(config, names) + ", so check the model's shape");
    } else if (config.is_settled(kind->setting)) {
      refuse_named(config, names, kind->setting);
    } else {
      keys.insert(keys.end(), names.begin(), names.end());
      settings.push_back(std::string(kind->setting) + kind->beside);
    }
  }
  if (keys.empty()) return;
  refuse(
      "{}; to go on, set {} yourself. That is a guess from the name: if a key decides something "
      "else, or nothing, set that and take the key out",
      not_understood(config, keys), joined(settings, ", "));
}

}  // namespace switchyard
