#include "released/t5_tensors.h"

#include <fmt/core.h>

namespace switchyard {
namespace {

struct T5Namer {
  const Architecture& model;
  bool as_switch;
  const VisitMatrix& visit;
  std::int64_t d = model.d_model;

  void norm(const std::string& group, std::int32_t layer, const std::string& module) const {
    visit({group, layer, 0, {{module + ".weight", {d}}}});
  }

  void attention(const AttentionShape& shape, std::int32_t layer, const std::string& branch) const {
    const std::string kind = shape.cross ? "cross_" : "";
    const std::string module = branch + (shape.cross ? "EncDecAttention." : "SelfAttention.");
    const std::int64_t width = std::int64_t{shape.heads} * shape.head_width;
    norm(kind + "attention_gain", layer, branch + "layer_norm");
    visit(linear_matrix(kind + "w_query", layer, {module + 'q'}, d, width));
    visit(linear_matrix(kind + "w_key_value", layer, {module + 'k', module + 'v'}, d, width));
    visit(linear_matrix(kind + "w_attention_out", layer, {module + 'o'}, width, d));
  }

  void network(const FeedForwardShape& shape, std::int32_t layer, std::int32_t expert,
               const std::string& module) const {
    const std::string kind = shape.is_moe() ? "" : "dense_";
    std::vector in{module + "wi"};
    if (inputs_of(shape.activation) == 2) in = {module + "wi_0", module + "wi_1"};
    for (FolderMatrix matrix :
         {linear_matrix(kind + "w_in", layer, in, d, shape.d_ff),
          linear_matrix(kind + "w_out", layer, {module + "wo"}, shape.d_ff, d)}) {
      matrix.expert = expert;
      visit(std::move(matrix));
    }
  }

  void feed_forward(const FeedForwardShape& shape, std::int32_t layer,
                    const std::string& branch) const {
    const std::string module = branch + (as_switch ? "mlp." : "DenseReluDense.");
    norm(shape.is_moe() ? "gain" : "dense_gain", layer, branch + "layer_norm");
    if (!shape.is_moe()) return network(shape, layer, 0, module);
    visit(linear_matrix("router", layer,
                        std::vector(as_switch ? 1 : 0, module + "router.classifier"), d,
                        shape.experts));
    for (std::int32_t e = 0; e < shape.experts; ++e)
      network(shape, layer, e, as_switch ? fmt::format("{}experts.expert_{}.", module, e) : module);
  }

  void stack(Side side) const {
    const bool decoder = side == Side::decoder;
    const std::string name = decoder ? "decoder" : "encoder";
    const std::int32_t first = model.first(side);
    const TensorPart bias{name + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight",
                          {model.buckets.count, model.blocks[first].attention.front().heads}};
    visit({"position_bias", static_cast<std::int32_t>(side), 0, {bias}});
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

void for_each_t5_matrix(const Architecture& model, bool as_switch, const VisitMatrix& visit) {
  const std::vector<std::int64_t> table{model.vocabulary, model.d_model};
  visit({"embedding", 0, 0, {{kSharedTensor, table}}});
  if (model.encoder_embedding) visit({"encoder_embedding", 0, 0, {{kEncoderTensor, table}}});
  for (const Side side : {Side::encoder, Side::decoder})
    T5Namer{model, as_switch, visit}.stack(side);
  if (!model.tied_embeddings) visit({"unembedding", 0, 0, {{kOutputTensor, table}}, true});
}

}  // namespace switchyard
