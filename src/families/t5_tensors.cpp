#include "families/t5_tensors.h"

#include <fmt/core.h>

#include <algorithm>

namespace switchyard {
namespace {

/// Calls move(place in the tensor, place in the matrix), in tiles that stay in cache.
template <class Move>
void for_each_element(const T5Matrix& m, std::size_t tensor, const Move& move) {
  constexpr std::int64_t kTile = 32;
  const std::int64_t outputs = m.shape[0];
  const std::int64_t inputs = m.shape[1];
  const std::int64_t first = static_cast<std::int64_t>(tensor) * outputs;
  for (std::int64_t tile = 0; tile < outputs; tile += kTile) {
    for (std::int64_t i = 0; i < inputs; ++i) {
      for (std::int64_t o = tile; o < std::min(outputs, tile + kTile); ++o)
        move(o * inputs + i, i * outputs * std::ssize(m.names) + first + o);
    }
  }
}

struct Namer {
  const Architecture& model;
  bool as_switch;
  const std::function<void(T5Matrix)>& visit;
  std::int64_t d = model.d_model;

  void norm(const std::string& group, std::int32_t layer, const std::string& module) const {
    visit({group, layer, 0, {module + ".weight"}, {d}});
  }

  void attention(const AttentionShape& shape, std::int32_t layer, const std::string& branch) const {
    const std::string kind = shape.cross ? "cross_" : "";
    const auto name = [&](char part) {
      return fmt::format("{}{}Attention.{}.weight", branch, shape.cross ? "EncDec" : "Self", part);
    };
    const std::int64_t width = std::int64_t{shape.heads} * shape.head_width;
    norm(kind + "attention_gain", layer, branch + "layer_norm");
    visit({kind + "w_query", layer, 0, {name('q')}, {width, d}, true});
    visit({kind + "w_key_value", layer, 0, {name('k'), name('v')}, {width, d}, true});
    visit({kind + "w_attention_out", layer, 0, {name('o')}, {d, width}, true});
  }

  void network(const FeedForwardShape& shape, std::int32_t layer, std::int32_t expert,
               const std::string& module) const {
    const std::string kind = shape.is_moe() ? "" : "dense_";
    std::vector in{module + "wi.weight"};
    if (inputs_of(shape.activation) == 2) in = {module + "wi_0.weight", module + "wi_1.weight"};
    visit({kind + "w_in", layer, expert, in, {shape.d_ff, d}, true});
    visit({kind + "w_out", layer, expert, {module + "wo.weight"}, {d, shape.d_ff}, true});
  }

  void feed_forward(const FeedForwardShape& shape, std::int32_t layer,
                    const std::string& branch) const {
    const std::string module = branch + (as_switch ? "mlp." : "DenseReluDense.");
    norm(shape.is_moe() ? "gain" : "dense_gain", layer, branch + "layer_norm");
    if (!shape.is_moe()) return network(shape, layer, 0, module);
    visit({"router",
           layer,
           0,
           std::vector(as_switch ? 1 : 0, module + "router.classifier.weight"),
           {shape.experts, d},
           true});
    for (std::int32_t e = 0; e < shape.experts; ++e)
      network(shape, layer, e, as_switch ? fmt::format("{}experts.expert_{}.", module, e) : module);
  }

  void stack(Side side) const {
    const bool decoder = side == Side::decoder;
    const std::string name = decoder ? "decoder" : "encoder";
    const std::int32_t first = model.first(side);
    visit({"position_bias",
           static_cast<std::int32_t>(side),
           0,
           {name + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight"},
           {model.buckets.count, model.blocks[first].attention.front().heads}});
    for (std::int32_t block = first; block < model.end(side); ++block) {
      int branches = 0;
      const auto next_branch = [&] {
        return fmt::format("{}.block.{}.layer.{}.", name, block - first, branches++);
      };
      for (const AttentionShape& shape : model.blocks[block].attention)
        attention(shape, shape.cross ? block - first : block, next_branch());
      feed_forward(model.blocks[block].feed_forward, model.layer_of(block), next_branch());
    }
    norm(decoder ? "final_gain" : "encoder_gain", 0, name + ".final_layer_norm");
  }
};

}  // namespace

std::int64_t T5Matrix::size() const {
  return shape.front() * (shape.size() > 1 ? shape[1] : 1) * std::max(1L, std::ssize(names));
}

void T5Matrix::insert(std::size_t tensor, std::span<const float> values,
                      std::vector<float>& matrix) const {
  if (!transposed) return matrix.assign(values.begin(), values.end());
  for_each_element(*this, tensor, [&](auto from, auto to) { matrix[to] = values[from]; });
}

std::vector<float> T5Matrix::extract(std::size_t tensor, std::span<const float> matrix) const {
  if (!transposed) return {matrix.begin(), matrix.end()};
  std::vector<float> values(matrix.size() / names.size());
  for_each_element(*this, tensor, [&](auto to, auto from) { values[to] = matrix[from]; });
  return values;
}

void for_each_t5_matrix(const Architecture& model, bool as_switch,
                        const std::function<void(T5Matrix)>& visit) {
  const std::vector<std::int64_t> table{model.vocabulary, model.d_model};
  visit({"embedding", 0, 0, {kSharedTensor}, table});
  if (model.encoder_embedding) visit({"encoder_embedding", 0, 0, {kEncoderTensor}, table});
  for (const Side side : {Side::encoder, Side::decoder}) Namer{model, as_switch, visit}.stack(side);
  if (!model.tied_embeddings) visit({"unembedding", 0, 0, {kOutputTensor}, table, true});
}

}  // namespace switchyard
