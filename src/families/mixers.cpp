#include "families/mixers.h"

#include <cmath>

#include "families/usual_keys.h"

namespace switchyard {
namespace {

using namespace mixer;

std::optional<std::string> listed_kinds(const ConfigReader& config, std::int64_t depth) {
  const std::optional<std::string> lists[] = {
      config.letters(usual::kLayerTypes, depth,
                     {{"full_attention", kFull},
                      {"attention", kFull},
                      {"sliding_attention", kSliding},
                      {"reference_sliding_attention", kSliding},
                      {"chunked_attention", kChunked},
                      {"indexed_attention", kIndexed},
                      {"deepseek_sparse_attention", kIndexed},
                      {"compressed_sparse_attention", kCompressedSparse},
                      {"heavily_compressed_attention", kCompressed},
                      {"linear_attention", kLinear},
                      {"mamba", kLinear},
                      {"conv", kLinear},
                      {"moe", kOnlyExperts},
                      {"mlp", kOnlyDense}}),
      config.letters({"hybrid_override_pattern"}, depth,
                     {{"M", kLinear}, {"*", kFull}, {"E", kOnlyExperts}, {"-", kOnlyDense}}),
      config.letters({"attn_type_list"}, depth, {{"0", kLinear}, {"1", kFull}}),
      config.letters({"hybrid_layer_pattern"}, depth, {{"0", kFull}, {"1", kSliding}}),
      config.letters({"no_rope_layers"}, depth, {{"0", kFull}, {"1", kChunked}}),
      config.letters({"sparse_attention_config.sparse_attention_freq"}, depth,
                     {{"0", kFull}, {"1", kIndexed}}),
      config.letters({"compress_ratios"}, depth,
                     {{"0", kSliding}, {"4", kCompressedSparse}, {"128", kCompressed}})};
  for (const auto& list : lists) {
    if (list) return list;
  }
  return std::nullopt;
}

char kind_by_rule(const ConfigReader& config, std::string_view pattern, std::int64_t layer) {
  if (const std::int64_t period = config.count({"attn_layer_period"}, 0); period > 0)
    return layer % period == config.count({"attn_layer_offset"}, 0) ? kFull : kLinear;
  // Kimi counts these from 1.
  if (const auto full = config.list({"linear_attn_config.full_attn_layers"});
      full && pattern.ends_with(kFull))
    return std::ranges::count(*full, layer + 1) > 0 ? kFull : kLinear;
  const char* const letters = "sliding_window_pattern";  // or a text, such as "LLLG"
  if (const auto cycle = config.text({letters}); !cycle.empty())
    return cycle[layer % cycle.size()] == 'G' ? kFull : kSliding;
  if (const std::int64_t every =
          config.count({"full_attention_interval", "global_attn_every_n_layers",
                        "global_attention_every_n_layers", letters, "layer_group_size",
                        "no_rope_layer_interval"},
                       0);
      every > 0)
    return (layer + 1) % every == 0 ? kFull : pattern.front();

  const std::size_t bar = pattern.find('|');
  const auto start = static_cast<std::int64_t>(bar == std::string_view::npos ? 0 : bar);
  if (layer < start) return pattern[layer];
  const std::string_view cycle = pattern.substr(bar + 1);
  return cycle[(layer - start) % cycle.size()];
}

AttentionShape usual_attention(const ConfigReader& config) {
  const auto count = [&](usual::Keys keys, std::optional<std::int64_t> fallback = {}) {
    return static_cast<std::int32_t>(config.count(keys, fallback));
  };
  AttentionShape shape{count(usual::kWidth), count(usual::kHeads)};
  if (config.flag({"use_mla"}, true)) {
    shape.query_rank = count(usual::kQueryRank, 0);
    shape.kv_rank = count(usual::kKvRank, 0);
  }
  if (shape.is_latent()) {
    shape.rope_width = count(usual::kRopeWidth, 0);
    shape.head_width = shape.rope_width + count(usual::kUnrotatedWidth);
    shape.value_width = count(usual::kValueWidth);
    return shape;
  }
  shape.head_width = count(usual::kHeadWidth, shape.d_model / shape.heads);
  shape.value_width = config.flag({"use_mla"}, true) ? count(usual::kValueWidth, shape.head_width)
                                                     : shape.head_width;
  if (const std::int32_t kv_heads = count(usual::kKvHeads, 0)) shape.kv_heads = kv_heads;
  return shape;
}

void set_attention(ConfigReader& config, const AttentionShape& shape) {
  const auto set_positive = [&](const char* setting, std::int64_t value) {
    if (value > 0) config.set(setting, value);
  };
  config.set("model.heads", std::int64_t{shape.heads});
  config.set("model.head_width", std::int64_t{shape.head_width});
  set_positive("model.query_rank", shape.query_rank);
  if (shape.kv_heads != shape.heads) set_positive("model.kv_heads", shape.kv_heads);
  if (!shape.is_latent()) return;
  set_positive("model.kv_rank", shape.kv_rank);
  set_positive("model.rope_width", shape.rope_width);
  set_positive("model.value_width", shape.value_width);
}

/// What the config says of this layer alone.
void take_own_heads(const ConfigReader& config, AttentionLayer& layer) {
  AttentionShape& shape = layer.shape;
  if (const auto heads = config.list({"num_attention_heads_per_layer"});
      heads && layer.index < std::ssize(*heads))
    shape.heads = static_cast<std::int32_t>(std::clamp<double>((*heads)[layer.index], 1, 1 << 24));
  for (int digits = 1; digits <= 4; ++digits) {
    const auto own = [&](const char* key, std::int32_t& value) {
      const std::string path = fmt::format("per_layer_config.{:0{}}.{}", layer.index, digits, key);
      value = static_cast<std::int32_t>(config.count({path.c_str()}, value));
    };
    own("num_attention_heads", shape.heads);
    own("num_key_value_heads", shape.kv_heads);
    own("head_dim", shape.head_width);
    own("head_dim", shape.value_width);
  }
}

bool has_own_indexer(const ConfigReader& config, std::int64_t layer) {
  if (const auto listed = config.letters({"indexer_types", "index_topk_pattern"}, layer + 1,
                                         {{"full", 'F'}, {"F", 'F'}, {"shared", 'S'}, {"S", 'S'}}))
    return listed->back() == 'F';
  const std::int64_t skipped = config.count({"index_skip_topk_offset"}, 2);
  return std::max<std::int64_t>(layer - skipped + 1, 0) %
             std::max<std::int64_t>(config.count({"index_topk_freq"}, 1), 1) ==
         0;
}

/// DeepSeek's sparse attention, and MiniMax's, which picks whole blocks of keys.
void add_indexer(const ConfigReader& config, AttentionLayer& layer) {
  layer.window =
      layer.shape.is_latent()
          ? config.size({"index_topk"})
          : config.size({"index_topk_blocks", "sparse_attention_config.sparse_topk_blocks"}) *
                config.size({"index_block_size", "sparse_attention_config.sparse_block_size"});
  if (!has_own_indexer(config, layer.index)) return;
  const double d = layer.shape.d_model;
  const double heads =
      config.size({"index_n_heads", "sparse_attention_config.sparse_num_index_heads"});
  const double width = config.size({"index_head_dim", "sparse_attention_config.sparse_index_dim"});
  const double pooled = std::max(1.0, config.size({"index_kpool"}, 1));
  layer.extra_weights += (layer.shape.query_rank > 0 ? layer.shape.query_rank : d) * heads * width +
                         d * (pooled > 1 ? 2 : 1) * width +
                         (layer.shape.is_latent() ? d * heads : 0);
  layer.index_width = heads * width / pooled;
}

double window_of(const ConfigReader& config, char kind) {
  if (kind == kChunked) return config.size({"attention_chunk_size"}, 0);
  return kind == kSliding && config.flag(usual::kUsesWindow, true) ? config.size(usual::kWindow, 0)
                                                                   : 0;
}

void set_rounded(ConfigReader& config, const char* setting, double value) {
  config.set(setting, std::int64_t{std::llround(std::min(value, 0x1p60))});
}

/// Layers that differ are costed as their mean.
void set_whole_attention(ConfigReader& config, std::span<const AttentionLayer> layers,
                         const std::optional<AttentionShape>& usual_shape) {
  double weights = 0;
  double width = 0;
  double window = 0;
  double index_width = 0;
  double windowed = 0;
  for (const AttentionLayer& layer : layers) {
    weights += layer.shape.gemm_weights() + layer.extra_weights;
    width += layer.shape.width();
    window += layer.window;
    index_width += layer.index_width;
    windowed += layer.window > 0 ? 1 : 0;
  }
  const auto count = static_cast<double>(layers.size());
  if (windowed > 0) set_rounded(config, "whole.window", window / windowed);
  if (windowed > 0 && windowed < count) set_rounded(config, "whole.window_layers", windowed);
  if (index_width > 0) set_rounded(config, "whole.index_width", std::ceil(index_width / windowed));
  if (!usual_shape || layers.empty()) return;
  const bool follows_from_heads = usual_shape->is_latent()
                                      ? usual_shape->rope_width > 0
                                      : usual_shape->value_width == usual_shape->head_width;
  if (follows_from_heads && weights == count * usual_shape->gemm_weights()) return;
  set_rounded(config, "whole.attention_weights", weights / count);
  set_rounded(config, "whole.attention_width", width / count);
}

void set_linear_layers(ConfigReader& config, const Family& family, std::int64_t layers) {
  if (layers == 0) return;
  if (family.linear == nullptr)
    refuse("{}: its \"layer_types\" has linear layers, of a kind that is not known",
           config.origin());
  const LinearLayer layer = family.linear(config);
  config.set("whole.linear_layers", layers);
  set_rounded(config, "whole.linear_weights", layer.weights);
  set_rounded(config, "whole.linear_width", layer.width);
  set_rounded(config, "whole.linear_state", layer.state);
}

}  // namespace

std::string read_mixer_kinds(const ConfigReader& config, const Family& family) {
  const std::int64_t depth = config.count(usual::kDepth, 0);
  std::optional<std::string> kinds = listed_kinds(config, depth);
  if (depth > 4096 || (kinds && kinds->size() > 4096))
    refuse("{}: has more than the limit of 4,096 layers", config.origin());
  if (!kinds) {
    if (family.mixers.empty()) refuse("{}: has no \"layer_types\"", config.origin());
    kinds.emplace(config.count(usual::kDepth), kFull);
    for (std::int64_t i = 0; i < depth; ++i) (*kinds)[i] = kind_by_rule(config, family.mixers, i);
  }
  // A family with an indexer in every attention layer may still call those full.
  if (family.mixers.ends_with(kIndexed)) std::ranges::replace(*kinds, kFull, kIndexed);
  return *kinds;
}

void read_mixers(ConfigReader& config, const Family& family) {
  std::optional<AttentionShape> shape;
  if (config.count(usual::kHeads, 0) > 0)
    set_attention(config, shape.emplace(usual_attention(config)));

  const std::string kinds = read_mixer_kinds(config, family);
  std::vector<AttentionLayer> layers;
  for (std::int64_t i = 0; i < std::ssize(kinds); ++i) {
    const char kind = kinds[i];
    if (kind == kLinear || kind == kOnlyExperts || kind == kOnlyDense) continue;
    AttentionLayer& layer = layers.emplace_back(i, kind, shape.value_or(AttentionShape()));
    layer.window = window_of(config, kind);
    if (!shape) continue;
    take_own_heads(config, layer);
    if (kind == kIndexed) add_indexer(config, layer);
    if (family.attention != nullptr) family.attention(config, layer);
    if (layer.window == 0 && (kind == kCompressed || kind == kCompressedSparse))
      refuse("{}: its \"layer_types\" has compressed attention, of a kind that is not known",
             config.origin());
  }
  if (layers.size() != kinds.size()) config.set("whole.attention_layers", std::ssize(layers));
  set_whole_attention(config, layers, shape);
  set_linear_layers(config, family, std::ranges::count(kinds, kLinear));
}

}  // namespace switchyard
