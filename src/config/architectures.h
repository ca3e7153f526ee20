#pragma once

// From settings to an `Architecture`. Presets, configs and checkpoints all come this way.
//
// An experiment has two. The executed one really runs: it has `model.layers` MoE layers at the
// widths of [execute]. The full one is costed. They are the same unless the user cuts one down.

#include <array>

#include "architecture/stacks.h"
#include "config/settings.h"

namespace switchyard {

/// The keys that shape a language model around its MoE layers: which blocks it has,
inline constexpr std::array kBlockKeys = {"model.architecture",   "model.moe_every",
                                          "model.dense_blocks",   "model.decoder_moe_every",
                                          "model.encoder_blocks", "model.decoder_blocks"};
/// how wide their attention and dense layers are,
inline constexpr std::array kWidthKeys = {
    "model.heads",   "model.head_width", "model.kv_heads",    "model.query_rank",
    "model.kv_rank", "model.rope_width", "model.value_width", "model.dense_d_ff"};
/// and what that makes of the full model.
inline constexpr std::array kWholeShapeKeys = {
    "whole.moe_layers",       "whole.dense_layers",    "whole.dense_d_ff",
    "whole.attention_layers", "whole.attention_width", "whole.attention_weights",
    "whole.window",           "whole.window_layers",   "whole.index_width",
    "whole.linear_layers",    "whole.linear_weights",  "whole.linear_width",
    "whole.linear_state"};

/// The rest of a language model's arithmetic, which is not costed. The first three have weights.
inline constexpr std::array kArithmeticKeys = {
    "model.qk_norm",         "model.attention_bias",  "model.shared_gate",
    "model.norm_epsilon",    "model.rope_base",       "model.rope_share",
    "model.rope_scaling",    "model.rope_factor",     "model.rope_length",
    "model.rope_fast_turns", "model.rope_slow_turns", "model.rope_magnitude",
    "model.attention_scale", "model.embedding_scale", "model.residual_scale",
    "model.logit_scale",     "model.max_length"};

[[nodiscard]] bool is_among(std::span<const char* const> keys, std::string_view key);
[[nodiscard]] inline bool shapes_the_model(std::string_view key) {
  return is_among(kBlockKeys, key) || is_among(kWidthKeys, key);
}

/// A decoder's layers without experts, if `model.layers` are all the others and each has attention.
[[nodiscard]] std::vector<std::int64_t> dense_layers_around(const Settings& settings);

[[nodiscard]] FeedForwardShape executed_layer(const Settings& settings);
[[nodiscard]] FeedForwardShape costed_layer(const Settings& settings);

/// With the default of each key that is unset.
[[nodiscard]] AttentionShape attention_of(const Settings::Model& model, std::int32_t d_model);

/// Why attention of this shape cannot run, if it cannot.
struct ShapeFault {
  const char* key;
  std::string reason;  ///< goes on from "key = value"
};
[[nodiscard]] std::optional<ShapeFault> attention_fault(const AttentionShape& shape);

/// Of a model that runs.
inline constexpr std::int64_t kMaxBlocks = 4096;
[[nodiscard]] bool has_too_many_blocks(const Settings::Model& model);

/// Whether it is T5, with its numbers of blocks known. Any other is taken for a decoder.
[[nodiscard]] bool has_two_sides(const Settings::Model& model);

/// The blocks that `[model]` describes.
[[nodiscard]] std::vector<Block> blocks_of(const Settings::Model& model,
                                           const BlockParts& parts = {{}, {.experts = 1}});

[[nodiscard]] Architecture executed_architecture(const Settings& settings, std::int32_t vocabulary);
[[nodiscard]] Architecture full_architecture(const Settings& settings);

}  // namespace switchyard
