#pragma once

// The keys that are understood in any decoder's config, each thing under all of its names.

#include "families/config_reader.h"

namespace switchyard::usual {

using Keys = ConfigReader::Keys;

inline constexpr Keys kWidth = {"hidden_size", "d_model"};
inline constexpr Keys kDepth = {"num_hidden_layers", "n_layers"};
inline constexpr Keys kVocabulary = {"vocab_size"};
inline constexpr Keys kTied = {"tie_word_embeddings", "tie_embedding"};

inline constexpr Keys kExperts = {"num_local_experts", "num_experts", "n_routed_experts",
                                  "moe_num_experts", "ffn_config.moe_num_experts"};
inline constexpr Keys kExpertWidth = {"moe_intermediate_size", "intermediate_size",
                                      "ffn_config.ffn_hidden_size"};
inline constexpr Keys kDenseWidth = {"intermediate_size_mlp", "dense_intermediate_size",
                                     "prefix_dense_intermediate_size",
                                     "first_dense_intermediate_size", "intermediate_size"};
inline constexpr Keys kLatent = {"moe_latent_size", "routed_expert_hidden_size"};
inline constexpr Keys kShared = {"n_shared_experts", "num_shared_experts", "moe_num_shared_experts",
                                 "num_shared_expert"};
/// Of all shared experts together.
inline constexpr Keys kSharedWidth = {"shared_expert_intermediate_size", "shared_intermediate_size",
                                      "moe_shared_expert_intermediate_size", "share_expert_dim",
                                      "share_expert_dims"};
inline constexpr Keys kActivation = {"mlp_hidden_act", "hidden_act", "hidden_activation",
                                     "activation", "activation_type"};

inline constexpr Keys kFeedForwardTypes = {"mlp_layer_types"};
inline constexpr Keys kFirstMoe = {"first_k_dense_replace", "num_dense_layers",
                                   "moe_layer_start_index", "moe_layer_num_skipped",
                                   "num_dense_blocks"};
inline constexpr Keys kLastMoe = {"moe_layer_end_index"};
/// Layer i has experts if this divides i + 1,
inline constexpr Keys kMoeStep = {"decoder_sparse_step", "interleave_moe_layer_step",
                                  "moe_layer_interval"};
/// and if this divides i. It may also be a list of 0 and 1.
inline constexpr Keys kMoeFrequency = {"moe_layer_freq"};
inline constexpr Keys kMoeLayers = {"moe_layers", "moe_layers_enum"};
inline constexpr Keys kDenseLayers = {"mlp_only_layers"};

inline constexpr Keys kTopK = {
    "num_experts_per_tok", "num_experts_per_token", "moe_topk",          "moe_k",
    "moe_top_k",           "top_k_experts",         "experts_per_token", "ffn_config.moe_top_k"};
inline constexpr Keys kScore = {"scoring_func", "score_function", "score_func",
                                "moe_router_activation_func", "expert_selection_fn"};
inline constexpr Keys kMethod = {"topk_method"};
inline constexpr Keys kNormalize = {"norm_topk_prob", "moe_renormalize", "route_norm"};
inline constexpr Keys kScale = {"routed_scaling_factor", "route_scale", "router_scaling_factor",
                                "moe_routed_scaling_factor", "moe_router_scaling_factor"};
inline constexpr Keys kGroups = {"n_group", "num_expert_group"};
inline constexpr Keys kGroupsKept = {"topk_group"};

inline constexpr Keys kHeads = {"num_attention_heads", "n_heads"};
inline constexpr Keys kKvHeads = {"num_key_value_heads", "num_attention_groups",
                                  "attn_config.kv_n_heads"};
inline constexpr Keys kHeadWidth = {"head_dim", "attention_head_dim"};
inline constexpr Keys kValueWidth = {"v_head_dim"};
inline constexpr Keys kQueryRank = {"q_lora_rank"};
inline constexpr Keys kKvRank = {"kv_lora_rank"};
inline constexpr Keys kRopeWidth = {"qk_rope_head_dim"};
inline constexpr Keys kUnrotatedWidth = {"qk_nope_head_dim"};
inline constexpr Keys kLayerTypes = {"layer_types", "layers_block_type"};
inline constexpr Keys kWindow = {"sliding_window", "sliding_window_size"};
inline constexpr Keys kUsesWindow = {"use_sliding_window"};
/// Those that only repeat what others say.
inline constexpr Keys kRedundant = {"qk_head_dim", "q_head_dim", "max_window_layers",
                                    "use_grouped_topk"};

inline constexpr Keys kAll[] = {
    kWidth,      kDepth,     kVocabulary,     kTied,         kExperts,    kExpertWidth,
    kDenseWidth, kLatent,    kShared,         kSharedWidth,  kActivation, kFeedForwardTypes,
    kFirstMoe,   kLastMoe,   kMoeStep,        kMoeFrequency, kMoeLayers,  kDenseLayers,
    kTopK,       kScore,     kMethod,         kNormalize,    kScale,      kGroups,
    kGroupsKept, kHeads,     kKvHeads,        kHeadWidth,    kValueWidth, kQueryRank,
    kKvRank,     kRopeWidth, kUnrotatedWidth, kLayerTypes,   kWindow,     kUsesWindow,
    kRedundant};

}  // namespace switchyard::usual
