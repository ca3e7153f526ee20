#include "architecture/stacks.h"

#include <algorithm>

namespace switchyard {
namespace {

void add_blocks(const BlockParts& parts, const MoePattern& pattern, Side side,
                const std::vector<AttentionShape>& attention, std::vector<Block>& blocks) {
  const FeedForwardShape dense{
      .d_model = parts.moe.d_model, .d_ff = parts.dense_d_ff, .activation = parts.moe.activation};
  for (const bool moe : pattern) blocks.push_back({side, attention, moe ? parts.moe : dense});
}

}  // namespace

MoePattern decoder_pattern(std::int32_t moe_layers, std::int32_t every,
                           std::span<const std::int64_t> dense) {
  MoePattern pattern;
  const auto listed = [&] { return std::ranges::binary_search(dense, std::ssize(pattern)); };
  while (moe_layers > 0 || listed()) {
    pattern.push_back(!listed() && (std::ssize(pattern) + 1) % every == 0);
    moe_layers -= pattern.back() ? 1 : 0;
  }
  return pattern;
}

MoePattern switch_pattern(std::int32_t blocks, std::int32_t every) {
  MoePattern pattern(blocks);
  for (std::int32_t block = 0; block < blocks; ++block) pattern[block] = block % every == 1 % every;
  return pattern;
}

std::vector<Block> decoder_blocks(const BlockParts& parts, const MoePattern& pattern) {
  std::vector<Block> blocks;
  add_blocks(parts, pattern, Side::decoder, {parts.attention}, blocks);
  return blocks;
}

std::vector<Block> t5_blocks(const BlockParts& parts, const MoePattern& encoder,
                             const MoePattern& decoder) {
  AttentionShape causal = parts.attention;
  causal.positions = PositionEncoding::relative_bias;
  causal.scaled = false;
  AttentionShape both_ways = causal;
  both_ways.causal = false;
  AttentionShape cross = both_ways;
  cross.positions = PositionEncoding::none;
  cross.cross = true;

  std::vector<Block> blocks;
  add_blocks(parts, encoder, Side::encoder, {both_ways}, blocks);
  add_blocks(parts, decoder, Side::decoder, {causal, cross}, blocks);
  return blocks;
}

}  // namespace switchyard
