#pragma once

// The usual ways to stack blocks.

#include <span>
#include <vector>

#include "architecture/architecture.h"

namespace switchyard {

/// For each block, whether it has experts.
using MoePattern = std::vector<bool>;

/// The last of each `every` blocks has experts, unless it is among `dense`, which is sorted. The
/// stack ends with its last MoE layer, or with those of `dense` that follow that directly.
[[nodiscard]] MoePattern decoder_pattern(std::int32_t moe_layers, std::int32_t every,
                                         std::span<const std::int64_t> dense = {});

/// The second of each `every` blocks has experts, as in the Switch Transformer.
[[nodiscard]] MoePattern switch_pattern(std::int32_t blocks, std::int32_t every);

/// What all blocks of a model are made of.
struct BlockParts {
  AttentionShape attention;
  FeedForwardShape moe;
  std::int32_t dense_d_ff = 1;
};

/// Causal attention with RoPE.
[[nodiscard]] std::vector<Block> decoder_blocks(const BlockParts& parts, const MoePattern& pattern);

/// An encoder, and a decoder that also attends to it. Scores are not scaled, and self-attention
/// has a relative bias.
[[nodiscard]] std::vector<Block> t5_blocks(const BlockParts& parts, const MoePattern& encoder,
                                           const MoePattern& decoder);

}  // namespace switchyard
