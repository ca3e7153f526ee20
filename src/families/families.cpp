#include "families/families.h"

#include <ranges>

#include "families/linear_layers.h"
#include "families/quirks.h"

namespace switchyard {
namespace {

using enum Gating;

// clang-format off
constexpr Family kFamilies[] = {
  {"afmoe", normalized_sigmoid,
   R"("num_dense_layers": 1, "num_shared_experts": 2, "head_dim": 128, "sliding_window": 1024)",
   "WWWF", gate_each_element},
  {"aria", normalized_softmax, R"("moe_num_shared_experts": 2)"},
  {"axk1", sigmoid,
   R"("first_k_dense_replace": 1, "n_shared_experts": 1, "routed_scaling_factor": 2.5)"},
  {"bailing_hybrid", sigmoid,
   R"("first_k_dense_replace": 2, "num_shared_experts": 1, "routed_scaling_factor": 2.5)",
   "LLLLLF", gate_each_head, full_rank_delta_attention},
  {"beam", sigmoid,
   R"("num_dense_layers": 3, "routed_scaling_factor": 2.5, "head_dim": 128, "sliding_window": 512)",
   "", gate_each_element},
  {"cohere2_moe", normalized_softmax,
   R"("head_dim": 128, "sliding_window": 4096, "tie_word_embeddings": true)",
   "WWWF", nullptr, nullptr, finish_cohere},
  {.types = "dbrx", .finish = finish_dbrx},
  {.types = "deepseek_v2", .defaults = R"("topk_method": "greedy", "n_shared_experts": 2)",
   .finish = finish_deepseek_v2},
  {"deepseek_ocr2 unlimited_ocr", softmax, R"("topk_method": "greedy", "n_shared_experts": 2)"},
  {"deepseek_v3 kimi_k2", sigmoid,
   R"("first_k_dense_replace": 3, "n_shared_experts": 1, "routed_scaling_factor": 2.5)"},
  {"deepseek_v32", sigmoid,
   R"("first_k_dense_replace": 3, "n_shared_experts": 1, "routed_scaling_factor": 2.5)", "I"},
  {"deepseek_v4", normalized_sigmoid,
   R"("scoring_func": "sqrtsoftplus", "n_shared_experts": 1, "routed_scaling_factor": 1.5,
      "head_dim": 512, "q_lora_rank": 1024, "o_groups": 8, "o_lora_rank": 1024, "sliding_window": 128,
      "index_n_heads": 64, "index_head_dim": 128, "index_topk": 512, "num_hash_layers": 3)",
   "HH|HS", deepseek_v4_attention, nullptr, finish_deepseek_v4},
  {"dots1", sigmoid, R"("norm_topk_prob": false)"},
  {.types = "emo", .finish = finish_emo},
  {"ergo", normalized_sigmoid,
   R"("num_dense_blocks": 1, "shared_intermediate_size": 8192, "sliding_window": 512,
      "moe_routed_scaling_factor": 2.8284271247461903)",
   "WWWF", nullptr, nullptr, leave_ungated},
  {"ernie4_5_moe", normalized_softmax,
   R"("moe_layer_start_index": 1, "moe_num_shared_experts": 2, "tie_word_embeddings": true)"},
  {"exaone_moe", sigmoid,
   R"("first_k_dense_replace": 1, "num_shared_experts": 1, "routed_scaling_factor": 2.5,
      "sliding_window": 4096)",
   "WWWF"},
  {"flex_olmo olmoe"},
  {"flint", sigmoid,
   R"("mlp_only_layers": [0, 1], "shared_expert_intermediate_size": 1024, "head_dim": 128,
      "sliding_window": 513)",
   ""},
  {"gemma4", normalized_softmax,
   R"("hidden_activation": "gelu", "head_dim": 256, "sliding_window": 512,
      "hidden_size_per_layer_input": 256, "tie_word_embeddings": true)",
   "WWWWWF", gemma4_attention, nullptr, finish_gemma4},
  {"glm4_moe glm4v_moe", sigmoid, R"("first_k_dense_replace": 1, "n_shared_experts": 1)"},
  {"glm4_moe_lite", sigmoid,
   R"("first_k_dense_replace": 1, "n_shared_experts": 1, "routed_scaling_factor": 1.8)"},
  {"glm_moe_dsa", sigmoid,
   R"("first_k_dense_replace": 3, "n_shared_experts": 1, "routed_scaling_factor": 2.5)", "I"},
  {"glm5_next", sigmoid,
   R"("first_k_dense_replace": 3, "n_shared_experts": 1, "routed_scaling_factor": 2.5,
      "index_kpool": 16)",
   "LLLI", nullptr, kimi_delta_attention},
  {"gpt_oss", normalized_softmax, R"("head_dim": 64, "sliding_window": 128)", "WF"},
  {"granitemoe granitemoeshared", normalized_softmax},
  {"granitemoe_swa", normalized_softmax, R"("sliding_window": 128)", "FWWW"},
  {"granitemoehybrid", normalized_softmax,
   R"("shared_intermediate_size": 1024, "mamba_expand": 2, "mamba_n_heads": 128,
      "mamba_n_groups": 1, "mamba_d_state": 256)",
   "L", nullptr, mamba2},
  {"hunyuan hunyuan_v1_moe", normalized_softmax, R"("num_shared_expert": 1, "use_mla": false)",
   "F", nullptr, nullptr, finish_hunyuan},
  {"hy_v3", normalized_sigmoid,
   R"("first_k_dense_replace": 1, "num_shared_experts": 1, "router_scaling_factor": 2.826,
      "head_dim": 128)"},
  {"hy_v4 hy_v4_vl", sigmoid,
   R"("first_k_dense_replace": 1, "n_shared_experts": 1, "routed_scaling_factor": 2.827,
      "index_topk_freq": 4)",
   "I", gate_each_element},
  {"jamba", softmax,
   R"("expert_layer_period": 2, "expert_layer_offset": 1, "attn_layer_period": 8,
      "attn_layer_offset": 4, "mamba_expand": 2, "mamba_d_state": 16)",
   "L", nullptr, mamba1},
  {"kimi_linear", sigmoid,
   R"("first_k_dense_replace": 1, "num_shared_experts": 1, "routed_scaling_factor": 2.446)",
   "L|LLLF", kimi_attention, kimi_delta_attention},
  {"kolibri1", sigmoid,
   R"("norm_topk_prob": false, "shared_expert_intermediate_size": 512, "head_dim": 128,
      "sliding_window": 513)",
   "WWWWF"},
  {"laguna", normalized_sigmoid,
   R"("num_dense_layers": 1, "shared_expert_intermediate_size": 512, "head_dim": 128,
      "sliding_window": 512)",
   "F", gate_as_configured},
  {"lara_mini", softmax,
   R"("norm_topk_prob": true, "shared_expert_intermediate_size": 512, "head_dim": 128,
      "sliding_window": 512, "tie_word_embeddings": true)",
   "LWLFW", nullptr, gated_delta_net},
  {"lfm2_moe", sigmoid, R"("num_dense_layers": 2, "tie_word_embeddings": true)",
   "", nullptr, short_convolution},
  {"llama4", sigmoid,
   R"("norm_topk_prob": false, "num_shared_experts": 1, "head_dim": 128,
      "attention_chunk_size": 8192)",
   "CCCF", nullptr, nullptr, finish_llama4},
  {"mellum", softmax, R"("norm_topk_prob": true, "head_dim": 128, "sliding_window": 1024)"},
  {"mimo_v2_flash", sigmoid,
   R"("num_dense_layers": 1, "head_dim": 192, "v_head_dim": 128, "sliding_window": 129)",
   "FWWWWF|WWWWWF", mimo_attention},
  {"minicpm5_moe", sigmoid,
   R"("first_k_dense_replace": 1, "n_shared_experts": 1, "routed_scaling_factor": 3.66,
      "head_dim": 128)",
   "F", gate_each_element},
  {"minimax minimax_text_01 minimax_m1", normalized_softmax, "", "FL", nullptr, lightning_attention},
  {"minimax_m2", normalized_sigmoid, R"("head_dim": 128)"},
  {"minimax_m3 minimax_m3_vl", normalized_sigmoid,
   R"("shared_intermediate_size": 3072, "routed_scaling_factor": 2.0, "head_dim": 128)"},
  {"mistral4", softmax, R"("norm_topk_prob": true, "n_shared_experts": 1)"},
  {"mistral_large4", normalized_softmax, R"("first_k_dense_replace": 1, "n_shared_experts": 1)",
   "I", nullptr, nullptr, finish_mistral_large},
  {"mixtral", normalized_softmax, "", "W"},
  {"muse_spark", normalized_sigmoid, R"("head_dim": 64, "sliding_window": 2048)",
   "", gate_each_element, nullptr, finish_muse_spark},
  {"nemotron_h", sigmoid,
   R"("mlp_hidden_act": "relu2", "n_shared_experts": 1, "head_dim": 128, "mamba_num_heads": 128,
      "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128)",
   "", nullptr, mamba2, leave_ungated},
  {"param2moe", sigmoid,
   R"("first_k_dense_replace": 1, "n_shared_experts": 2, "routed_scaling_factor": 2.5,
      "head_dim": 64, "tie_word_embeddings": true)"},
  {"phimoe", softmax, "", "W", nullptr, nullptr, finish_phimoe},
  {"qwen2_moe", softmax,
   R"("shared_expert_intermediate_size": 5632, "use_sliding_window": false)", "WF"},
  {"qwen3_moe", softmax, R"("use_sliding_window": false)", "W"},
  {"qwen3_omni_moe", softmax, R"("norm_topk_prob": true)"},
  {"qwen3_vl_moe", normalized_softmax},
  {"qwen3_next", softmax,
   R"("norm_topk_prob": true, "shared_expert_intermediate_size": 512, "head_dim": 256)",
   "LLLF", gate_each_element, gated_delta_net},
  {"qwen3_5_moe", normalized_softmax, R"("shared_expert_intermediate_size": 512, "head_dim": 256)",
   "LLLF", gate_each_element, gated_delta_net},
  {"sarvam_mla sarvam_moe", sigmoid,
   R"("first_k_dense_replace": 1, "n_shared_experts": 1, "routed_scaling_factor": 2.5,
      "head_dim": 64)"},
  {"solar_open", sigmoid, R"("n_shared_experts": 1, "head_dim": 128)"},
  {"step3p5 step3p7", normalized_sigmoid,
   R"("num_dense_layers": 3, "share_expert_dim": 1280, "head_dim": 128)", "F", gate_as_configured},
};
// clang-format on

constexpr Family kPlainFamily{.types = "", .mixers = "W"};

/// The length of the longest of a family's types that `model_type` begins with.
std::size_t matched_length(const Family& family, std::string_view model_type) {
  std::size_t longest = 0;
  for (const auto word : std::views::split(family.types, ' ')) {
    const std::string_view type(word.begin(), word.end());
    if (model_type.starts_with(type)) longest = std::max(longest, type.size());
  }
  return longest;
}

}  // namespace

const Family& nearest_family(std::string_view model_type) {
  const auto length = [&](const Family& family) { return matched_length(family, model_type); };
  const Family& nearest = *std::ranges::max_element(kFamilies, {}, length);
  return length(nearest) > 0 ? nearest : kPlainFamily;
}

const Family* find_family(std::string_view model_type) {
  const Family& nearest = nearest_family(model_type);
  const std::string_view rest = model_type.substr(matched_length(nearest, model_type));
  return &nearest != &kPlainFamily && (rest.empty() || rest == "_text") ? &nearest : nullptr;
}

}  // namespace switchyard
