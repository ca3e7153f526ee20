#include "released/decoder_tensors.h"

#include <fmt/core.h>

namespace switchyard {
namespace {

void count_on(std::vector<std::int32_t>& order, std::int32_t first, std::int32_t count,
              std::int32_t step = 1) {
  for (std::int32_t i = 0; i < count; ++i) order.push_back(first + i * step);
}

struct BlockNamer {
  const Architecture& model;
  const TensorNames& names;
  const VisitMatrix& visit;
  std::int32_t block;
  std::int64_t d = model.d_model;

  [[nodiscard]] std::string within(std::string_view module, std::string_view part = {}) const {
    return fmt::format("model.layers.{}.{}{}{}", block, module, part.empty() ? "" : ".", part);
  }
  [[nodiscard]] std::string attention(std::string_view part) const {
    return within("self_attn", part);
  }
  void norm(const char* group, std::int32_t layer, const std::string& module,
            std::int64_t width) const {
    visit({group, layer, 0, {{module + ".weight", {width}}}});
  }

  void projection(const char* group, const char* bias_group,
                  const std::vector<std::string>& modules, std::int64_t inputs,
                  std::int64_t outputs, bool has_bias) const {
    visit(linear_matrix(group, block, modules, inputs, outputs));
    FolderMatrix bias{bias_group, block, 0, {}};
    for (const std::string& module : modules) bias.parts.push_back({module + ".bias", {outputs}});
    if (has_bias) visit(bias);
  }

  void grouped_query(const AttentionShape& shape) const {
    const std::int64_t queries = std::int64_t{shape.heads} * shape.head_width;
    const std::int64_t keys = std::int64_t{shape.kv_heads} * shape.head_width;
    const bool bias = shape.bias != AttentionBias::none;
    projection("w_query", "query_bias", {attention("q_proj")}, d, queries, bias);
    if (shape.qk_norm == QkNorm::none) {
      return projection("w_key_value", "key_value_bias", {attention("k_proj"), attention("v_proj")},
                        d, keys, bias);
    }
    projection("w_key", "key_bias", {attention("k_proj")}, d, keys, bias);
    projection("w_value", "value_bias", {attention("v_proj")}, d, keys, bias);
    const bool whole = shape.qk_norm == QkNorm::all;
    norm("query_head_gain", block, attention("q_norm"), whole ? queries : shape.head_width);
    norm("key_head_gain", block, attention("k_norm"), whole ? keys : shape.head_width);
  }

  void add_rope_rows(std::vector<std::int32_t>& order, std::int32_t first,
                     std::int32_t width) const {
    if (!names.interleaved_rope) return count_on(order, first, width);
    for (const std::int32_t odd : {0, 1}) count_on(order, first + odd, width / 2, 2);
  }

  /// A stored head has its RoPE part last, and its key beside its value.
  void latent(const AttentionShape& shape) const {
    const std::int32_t own = shape.head_width - shape.rope_width;
    const std::int32_t both = own + shape.value_width;
    if (shape.query_rank > 0) {
      visit(linear_matrix("w_query_down", block, {attention("q_a_proj")}, d, shape.query_rank));
      norm("query_gain", block, attention("q_a_layernorm"), shape.query_rank);
    }
    FolderMatrix query = linear_matrix(
        "w_query", block, {attention(shape.query_rank > 0 ? "q_b_proj" : "q_proj")},
        shape.query_rank > 0 ? shape.query_rank : d, std::int64_t{shape.heads} * shape.head_width);
    FolderMatrix up = linear_matrix("w_key_value", block, {attention("kv_b_proj")}, shape.kv_rank,
                                    std::int64_t{shape.heads} * both);
    for (std::int32_t head = 0; head < shape.heads; ++head) {
      add_rope_rows(query.order, head * shape.head_width + own, shape.rope_width);
      count_on(query.order, head * shape.head_width, own);
      count_on(up.order, head * both, own);
    }
    for (std::int32_t head = 0; head < shape.heads; ++head)
      count_on(up.order, head * both + own, shape.value_width);

    const auto rows = [&](std::int64_t first, std::int64_t count) {
      return TensorPart{attention("kv_a_proj_with_mqa.weight"),
                        {shape.kv_rank + shape.rope_width, d},
                        first * d,
                        count * d};
    };
    FolderMatrix rope{"w_key_rope", block, 0, {rows(shape.kv_rank, shape.rope_width)}, true};
    add_rope_rows(rope.order, 0, shape.rope_width);
    visit(query);
    visit({"w_key_value_down", block, 0, {rows(0, shape.kv_rank)}, true});
    visit(rope);
    norm("key_value_gain", block, attention("kv_a_layernorm"), shape.kv_rank);
    visit(up);
  }

  void network(const std::string& kind, std::int32_t expert, const std::string& module,
               std::int64_t d_ff) const {
    const std::int32_t layer = model.layer_of(block);
    const auto name = [&](std::string_view part) { return fmt::format("{}.{}", module, part); };
    for (FolderMatrix matrix :
         {linear_matrix(kind + "w_in", layer, {name(names.gate), name(names.up)}, d, d_ff),
          linear_matrix(kind + "w_out", layer, {name(names.down)}, d_ff, d)}) {
      matrix.expert = expert;
      visit(std::move(matrix));
    }
  }

  void expert(const FeedForwardShape& shape, std::int32_t number) const {
    if (names.stacked_in.empty())
      return network("", number, within(names.moe, fmt::format("experts.{}", number)), shape.d_ff);
    const auto stacked = [&](const char* group, std::string_view name, std::int64_t inputs,
                             std::int64_t outputs) {
      const std::int64_t each = inputs * outputs;
      const TensorPart part{
          within(names.moe, name), {shape.experts, outputs, inputs}, number * each, each};
      visit({group, model.layer_of(block), number, {part}, true});
    };
    stacked("w_in", names.stacked_in, d, std::int64_t{2} * shape.d_ff);
    stacked("w_out", names.stacked_out, shape.d_ff, d);
  }

  void experts(const FeedForwardShape& shape) const {
    const std::int32_t layer = model.layer_of(block);
    if (names.router.empty()) {
      visit({"router", layer, 0, {}});
      return network("", 0, within(names.moe), shape.d_ff);
    }
    const std::int64_t columns = shape.experts + (names.shared.empty() ? shape.shared_experts : 0);
    const TensorPart router{
        within(names.moe, names.router) + ".weight", {columns, d}, 0, shape.experts * d};
    visit({"router", layer, 0, {router}, true});
    if (!names.router_bias.empty())
      visit({"router_bias", layer, 0, {{within(names.moe, names.router_bias), {shape.experts}}}});
    for (std::int32_t number = 0; number < shape.experts; ++number) expert(shape, number);
    if (shape.shared_experts == 0) return;
    const std::string last = fmt::format("experts.{}", shape.experts);
    network("shared_", 0, within(names.moe, names.shared.empty() ? last : names.shared),
            std::int64_t{shape.shared_experts} * shape.d_ff);
    if (shape.shared_gate)
      visit(linear_matrix("shared_gate", layer, {within(names.moe, "shared_expert_gate")}, d, 1));
  }

  void all() const {
    const AttentionShape& shape = model.blocks[block].attention.front();
    norm("attention_gain", block, within(names.attention_norm), d);
    shape.is_latent() ? latent(shape) : grouped_query(shape);
    projection("w_attention_out", "attention_out_bias", {attention("o_proj")},
               std::int64_t{shape.heads} * shape.value_width, d, shape.bias == AttentionBias::all);
    const FeedForwardShape& layer = model.blocks[block].feed_forward;
    norm(layer.is_moe() ? "gain" : "dense_gain", model.layer_of(block),
         within(names.feed_forward_norm), d);
    layer.is_moe() ? experts(layer) : network("dense_", 0, within("mlp"), layer.d_ff);
  }
};

}  // namespace

TensorNames TensorNames::in_memory() const {
  TensorNames names = *this;
  // Granite keeps its module's name, and Mixtral takes the usual one.
  if (stacked_in.empty()) names.moe = "mlp";
  names.router = router.substr(0, router.find('.'));
  names.stacked_in = "experts.gate_up_proj";
  names.stacked_out = "experts.down_proj";
  return names;
}

std::string TensorNames::stacked_tensor(std::int32_t block) const {
  return fmt::format("model.layers.{}.{}.{}", block, moe, stacked_in);
}

void for_each_decoder_matrix(const Architecture& model, const TensorNames& names,
                             const VisitMatrix& visit) {
  const std::vector<std::int64_t> table{model.vocabulary, model.d_model};
  visit({"embedding", 0, 0, {{kEmbeddingTensor, table}}});
  for (std::int32_t block = 0; block < model.depth(); ++block)
    BlockNamer{model, names, visit, block}.all();
  visit({"final_gain", 0, 0, {{"model.norm.weight", {model.d_model}}}});
  if (!model.tied_embeddings) visit({"unembedding", 0, 0, {{kOutputTensor, table}}, true});
}

bool is_spare_decoder_tensor(std::string_view name, std::int64_t blocks,
                             std::int64_t prediction_layers) {
  for (std::int64_t block = blocks; block < blocks + prediction_layers; ++block) {
    if (name.starts_with(fmt::format("model.layers.{}.", block))) return true;
  }
  return name.ends_with("rotary_emb.inv_freq");
}

}  // namespace switchyard
