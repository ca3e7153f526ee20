#include "config/architectures.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/blocks.h"
#include "core/error.h"

namespace switchyard {
namespace {

template <class T>
T or_else(T value, std::type_identity_t<T> fallback) {
  return value > 0 ? value : fallback;
}

Rope with_defaults(const Rope& given) {
  const Rope usual;
  return {or_else(given.base, usual.base),
          given.scaling,
          or_else(given.factor, usual.factor),
          or_else(given.original_length, usual.original_length),
          or_else(given.fast_turns, usual.fast_turns),
          or_else(given.slow_turns, usual.slow_turns),
          or_else(given.magnitude, usual.magnitude)};
}

Architecture around(std::vector<Block> blocks, const Settings& s, std::int32_t vocabulary) {
  Architecture model{blocks.front().feed_forward.d_model, vocabulary, std::move(blocks),
                     s.whole.tied_embeddings};
  model.encoder_embedding = s.model.encoder_embedding && model.has_encoder();
  model.buckets = s.model.buckets;
  model.scales = {or_else(s.model.norm_epsilon, model.scales.norm_epsilon),
                  or_else(s.model.embedding_scale, 1), or_else(s.model.residual_scale, 1),
                  s.model.logit_scale};
  for (Block& block : model.blocks) {
    FeedForwardShape& layer = block.feed_forward;
    layer.shared_gate = s.model.shared_gate && layer.shared_experts > 0;
  }
  return model;
}

/// How many of `count` things fall to the i-th of `places`, if they are spread evenly.
std::int64_t share_of(std::int64_t count, std::int64_t i, std::int64_t places) {
  return (i + 1) * count / places - i * count / places;
}

/// `[model]`'s pattern at the depth of `[whole]` or, where that gives other counts, those counts
/// spread evenly.
std::vector<Block> full_blocks(const Settings& s, const BlockParts& parts) {
  const std::int32_t moe_layers = s.whole.moe_layers;
  const std::int32_t depth = moe_layers + s.whole.dense_layers;
  Settings::Model m = s.model;
  m.layers = moe_layers;
  std::int32_t encoder = 0;
  if (has_two_sides(m)) {
    encoder = static_cast<std::int32_t>(std::int64_t{depth} * m.encoder_blocks /
                                        (m.encoder_blocks + m.decoder_blocks));
    m.encoder_blocks = encoder;
    m.decoder_blocks = depth - encoder;
  }
  if (encoder > 0 || std::int64_t{moe_layers} * m.moe_every <= depth) {
    std::vector<Block> blocks = blocks_of(m, parts);
    if (std::ssize(blocks) == depth && Architecture{.blocks = blocks}.moe_layers() == moe_layers)
      return blocks;
  }
  MoePattern even(depth);
  for (std::int32_t i = 0; i < depth; ++i) even[i] = share_of(moe_layers, i, depth) > 0;
  if (encoder == 0) return decoder_blocks(parts, even);
  return t5_blocks(parts, {even.begin(), even.begin() + encoder},
                   {even.begin() + encoder, even.end()});
}

/// Repeats or leaves out attention layers, evenly, until there are so many.
void deal_attention(Architecture& model, std::int32_t layers) {
  const std::int32_t usual = model.attention_layers();
  std::int32_t i = 0;
  for (Block& block : model.blocks) {
    for (const AttentionShape& shape : std::exchange(block.attention, {}))
      block.attention.insert(block.attention.end(), share_of(layers, i++, usual), shape);
  }
}

void deal_windows(Architecture& model, const Settings::Whole& whole) {
  const std::int32_t layers = model.attention_layers();
  const std::int32_t windowed = std::min(layers, or_else(whole.window_layers, layers));
  std::int32_t i = 0;
  for (Block& block : model.blocks) {
    for (AttentionShape& shape : block.attention) {
      if (whole.window == 0 || share_of(windowed, i++, layers) == 0) continue;
      shape.window = whole.window;
      shape.index_width = whole.index_width;
    }
  }
}

/// To update a state and read it takes the arithmetic of attending to as many keys as it has rows.
void deal_linear_layers(Architecture& model, const Settings::Whole& whole) {
  const auto width = static_cast<double>(whole.linear_width);
  const AttentionShape linear{.d_model = model.d_model,
                              .kv_heads = std::max(1, whole.linear_width),
                              .stated = {{width, static_cast<double>(whole.linear_weights), width}},
                              .window = whole.linear_state};
  for (std::int32_t i = 0; i < model.depth(); ++i) {
    std::vector<AttentionShape>& own = model.blocks[i].attention;
    own.insert(own.end(), share_of(whole.linear_layers, i, model.depth()), linear);
  }
}

}  // namespace

std::vector<std::int64_t> dense_layers_around(const Settings& settings) {
  const Settings::Model& m = settings.model;
  const Settings::Whole& whole = settings.whole;
  if (m.encoder_blocks > 0 || m.layers != whole.moe_layers) return {};
  const MoePattern pattern = decoder_pattern(m.layers, m.moe_every, m.dense_blocks);
  if (std::ssize(pattern) != whole.attention_layers + whole.linear_layers) return {};
  std::vector<std::int64_t> dense;
  for (std::int64_t layer = 0; layer < std::ssize(pattern); ++layer) {
    if (!pattern[layer]) dense.push_back(layer);
  }
  return dense;
}

bool is_among(std::span<const char* const> keys, std::string_view key) {
  return std::ranges::count(keys, key) > 0;
}

bool has_two_sides(const Settings::Model& m) {
  return m.kind == ModelKind::t5 && m.encoder_blocks > 0 && m.decoder_blocks > 0;
}

FeedForwardShape costed_layer(const Settings& s) {
  const Settings::Model& m = s.model;
  return {m.d_model,        m.d_ff,        m.experts,
          m.shared_experts, m.activation,  s.routing.noisy && s.mode == Mode::train,
          m.expert_latent,  m.shared_d_ff, false,
          m.zero_experts};
}

FeedForwardShape executed_layer(const Settings& s) {
  FeedForwardShape shape = costed_layer(s);
  shape.d_model = s.execute.d_model;
  shape.d_ff = s.execute.d_ff;
  shape.noisy_router = s.routing.noisy;
  shape.latent = s.execute.expert_latent;
  shape.shared_d_ff = 0;
  return shape;
}

AttentionShape attention_of(const Settings::Model& m, std::int32_t d_model) {
  const std::int32_t heads =
      or_else(m.heads, m.head_width > 0 ? std::max(1, d_model / m.head_width)
                                        : largest_divisor(d_model, d_model / 32));
  const std::int32_t width = or_else(m.head_width, std::max(1, d_model / heads));
  AttentionShape shape{d_model, heads, width, or_else(m.kv_heads, heads), m.query_rank, m.kv_rank};
  if (shape.is_latent()) {
    shape.value_width = or_else(m.value_width, width);
    shape.rope_width = or_else(m.rope_width, std::max(1, width / 2));
  } else if (m.rope_share > 0) {
    shape.rope_width = static_cast<std::int32_t>(width * m.rope_share);
  }
  shape.rope = with_defaults(m.rope);
  shape.qk_norm = m.qk_norm;
  shape.bias = m.attention_bias;
  shape.scale = m.attention_scale;
  return shape;
}

std::optional<ShapeFault> attention_fault(const AttentionShape& shape) {
  if (std::int64_t{shape.heads} * shape.head_width > kMaxWidth) {
    return {{"model.head_width", fmt::format(", times model.heads = {}, passes the limit of {}",
                                             shape.heads, with_commas(kMaxWidth))}};
  }
  if (shape.heads % shape.kv_heads != 0) {
    return {
        {"model.kv_heads", fmt::format(" does not divide model.heads = {}; {} would", shape.heads,
                                       largest_divisor(shape.heads, shape.kv_heads))}};
  }
  if (shape.rope.fast_turns <= shape.rope.slow_turns)
    return {{"model.rope_fast_turns", " must be above model.rope_slow_turns"}};
  if (!shape.is_latent()) {
    if (shape.rope_width == shape.head_width || shape.rope_width % 2 == 0) return std::nullopt;
    return {{"model.rope_share", fmt::format(" rotates {} of a head, not an even number",
                                             counted(shape.rope_width, "element"))}};
  }
  if (shape.qk_norm != QkNorm::none || shape.bias != AttentionBias::none) {
    return {{shape.qk_norm != QkNorm::none ? "model.qk_norm" : "model.attention_bias",
             ", but latent attention has none; leave it out"}};
  }
  if (shape.kv_heads != shape.heads)
    return {
        {"model.kv_heads", ", but with model.kv_rank every head has its own key; leave it out"}};
  if (shape.rope_width >= shape.head_width)
    return {{"model.rope_width",
             fmt::format(" must be below model.head_width = {}", shape.head_width)}};
  if (shape.value_width > shape.head_width)
    return {{"model.value_width",
             fmt::format(" must be at most model.head_width = {}", shape.head_width)}};
  return std::nullopt;
}

bool has_too_many_blocks(const Settings::Model& m) {
  return !has_two_sides(m) &&
         (std::int64_t{m.layers} * m.moe_every > kMaxBlocks ||
          std::ssize(decoder_pattern(m.layers, m.moe_every, m.dense_blocks)) > kMaxBlocks);
}

std::vector<Block> blocks_of(const Settings::Model& m, const BlockParts& parts) {
  if (!has_two_sides(m))
    return decoder_blocks(parts, decoder_pattern(m.layers, m.moe_every, m.dense_blocks));
  return t5_blocks(parts, switch_pattern(m.encoder_blocks, m.moe_every),
                   switch_pattern(m.decoder_blocks, or_else(m.decoder_moe_every, m.moe_every)));
}

Architecture executed_architecture(const Settings& s, std::int32_t vocabulary) {
  const BlockParts parts{attention_of(s.model, s.execute.d_model), executed_layer(s),
                         or_else(s.model.dense_d_ff, s.execute.d_ff)};
  return around(blocks_of(s.model, parts), s, vocabulary);
}

Architecture full_architecture(const Settings& s) {
  BlockParts parts{attention_of(s.model, s.model.d_model), costed_layer(s), s.whole.dense_d_ff};
  const AttentionShape& own = parts.attention;
  const AttentionShape::Stated stated{static_cast<double>(s.whole.attention_width),
                                      static_cast<double>(s.whole.attention_weights),
                                      own.is_multi_head() ? 0 : own.cached_width()};
  if (std::floor(own.width()) != stated.width || own.gemm_weights() != stated.weights) {
    // All heads of latent attention share one cache.
    parts.attention = {.d_model = s.model.d_model,
                       .heads = own.heads,
                       .kv_heads = own.is_latent() ? 1 : own.kv_heads,
                       .stated = stated};
  }

  Architecture model = around(full_blocks(s, parts), s, s.whole.vocabulary);
  deal_attention(model, s.whole.attention_layers);
  deal_windows(model, s.whole);
  deal_linear_layers(model, s.whole);
  return model;
}

}  // namespace switchyard
