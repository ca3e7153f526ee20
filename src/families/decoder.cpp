#include "families/decoder.h"

#include "architecture/stacks.h"
#include "core/blocks.h"

namespace switchyard {
namespace {

void read_experts(ConfigReader& config, const DecoderHabits& habits) {
  config.set("model.experts",
             config.count({"num_local_experts", "num_experts", "n_routed_experts"}));
  config.set("model.d_model", config.count({"hidden_size", "d_model"}));
  const std::int64_t d_ff = config.count({"moe_intermediate_size", "intermediate_size"});
  config.set("model.d_ff", d_ff);
  config.set("routing.top_k", config.count({"num_experts_per_tok"}));

  std::int64_t shared =
      config.count({"n_shared_experts", "num_shared_experts"}, habits.shared_experts);
  if (const std::int64_t size = config.count({"shared_expert_intermediate_size"}, 0); size > 0) {
    shared = divide_up(size, d_ff);
    if (size % d_ff != 0) {
      config.out.notes.push_back(
          fmt::format("the shared expert is counted as {} wide", shared * d_ff));
    }
  }
  config.set("model.shared_experts", shared);
  const bool gelu = config.text({"hidden_act", "hidden_activation"}).starts_with("gelu");
  config.set("model.activation", gelu ? "geglu" : "swiglu");
}

MoePattern read_pattern(const ConfigReader& config) {
  const std::int64_t blocks = config.count({"num_hidden_layers"});
  if (blocks > 4096) refuse("{}: has more than the limit of 4,096 layers", config.origin());
  const std::int64_t step = config.count({"decoder_sparse_step", "interleave_moe_layer_step"}, 1);
  const std::int64_t frequency = config.count({"moe_layer_freq"}, 1);
  const std::int64_t first = config.count({"first_k_dense_replace"}, 0);
  const auto only = config.list("moe_layers");
  const std::vector<double> never = config.list("mlp_only_layers").value_or(std::vector<double>());
  MoePattern pattern(blocks);
  for (std::int64_t i = first; i < blocks && step > 0 && frequency > 0; ++i) {
    const bool has =
        only ? std::ranges::count(*only, i) > 0 : (i + 1) % step == 0 && i % frequency == 0;
    pattern[i] = has && std::ranges::count(never, i) == 0;
  }
  return pattern;
}

/// A regular pattern is said as an interval, and any other as a list.
void read_blocks(ConfigReader& config) {
  const MoePattern pattern = read_pattern(config);
  const auto layers = static_cast<std::int32_t>(std::ranges::count(pattern, true));
  if (layers == 0) {
    refuse("{}: none of its {} has experts", config.origin(),
           counted(std::ssize(pattern), "layer"));
  }
  config.set("model.layers", std::int64_t{layers});
  if (const auto every = static_cast<std::int32_t>(pattern.size() / layers);
      pattern != decoder_pattern(layers, every)) {
    Node::List dense;
    for (std::int64_t block = 0; block < std::ssize(pattern); ++block) {
      if (!pattern[block]) dense.items.push_back({block});
    }
    config.set("model.dense_blocks", dense);
  } else if (every > 1) {
    config.set("model.moe_every", std::int64_t{every});
  }
  const std::int64_t dense_d_ff = config.count({"intermediate_size_mlp", "intermediate_size"}, 0);
  if (dense_d_ff > 0 && (layers < std::ssize(pattern) || dense_d_ff != config.get("model.d_ff")))
    config.set("model.dense_d_ff", dense_d_ff);
}

void read_gate(ConfigReader& config, const DecoderHabits& habits) {
  const std::string score = config.text({"scoring_func"});
  const std::string method = config.text({"topk_method"});
  const bool v3 = habits.routes_as_deepseek_v3 || method == "noaux_tc";
  if (!score.empty() && score != "sigmoid" && score != "softmax")
    refuse("{}: \"scoring_func\" is \"{}\", not softmax or sigmoid", config.origin(), score);
  if (score == "sigmoid" || (score.empty() && (v3 || habits.sigmoid)))
    config.set("routing.score", "sigmoid");
  if (config.flag("norm_topk_prob", v3 || habits.normalizes))
    config.set("routing.normalize", "before");
  if (const auto* scale = config.find({"routed_scaling_factor"})) {
    if (!scale->is_number())
      refuse("{}: \"routed_scaling_factor\" must be a number", config.origin());
    config.set("routing.scale", scale->get<double>());
  }
  if ((v3 || method == "group_limited_greedy") && config.count({"n_group"}, 1) > 1) {
    config.set("routing.expert_groups", config.count({"n_group"}));
    config.set("routing.groups_kept", config.count({"topk_group"}));
    if (!v3) config.set("routing.group_score", "best");
  }
}

void read_attention(ConfigReader& config) {
  const std::int64_t heads = config.count({"num_attention_heads"}, 0);
  if (heads == 0) return;
  config.set("model.heads", heads);
  if (const std::int64_t rank = config.count({"kv_lora_rank"}, 0); rank > 0) {
    const std::int64_t rope = config.count({"qk_rope_head_dim"});
    config.set("model.kv_rank", rank);
    config.set("model.rope_width", rope);
    config.set("model.head_width", rope + config.count({"qk_nope_head_dim"}));
    config.set("model.value_width", config.count({"v_head_dim"}));
    if (const std::int64_t query_rank = config.count({"q_lora_rank"}, 0))
      config.set("model.query_rank", query_rank);
    return;
  }
  config.set("model.head_width", config.count({"head_dim"}, config.get("model.d_model") / heads));
  if (const std::int64_t kv_heads = config.count({"num_key_value_heads"}, 0);
      kv_heads > 0 && kv_heads != heads)
    config.set("model.kv_heads", kv_heads);
}

}  // namespace

void read_decoder(ConfigReader& config, DecoderHabits habits) {
  read_experts(config, habits);
  const auto* tied = config.find_outer({"tie_word_embeddings"});
  config.set("whole.tied_embeddings",
             config.flag("tie_word_embeddings", tied != nullptr && *tied == true));
  read_blocks(config);
  read_gate(config, habits);
  read_attention(config);
}

}  // namespace switchyard
