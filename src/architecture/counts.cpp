#include "architecture/counts.h"

#include <array>

namespace switchyard {

ParameterCount count_parameters(const Block& block) {
  const FeedForwardShape& layer = block.feed_forward;
  const double d = layer.d_model;
  ParameterCount count;
  for (const AttentionShape& attention : block.attention)
    count.outside_moe += d + attention.gemm_weights() + attention.vector_weights();
  if (!layer.is_moe()) {
    count.outside_moe += d + layer.network_weights();
    return count;
  }
  count.beside_experts = (layer.shared_gate ? 2 : 1) * d +
                         (layer.noisy_router ? 2 : 1) * d * layer.router_outputs() +
                         layer.shared_weights();
  count.one_expert = layer.network_weights();
  count.all_experts = layer.experts * layer.network_weights();
  return count;
}

ParameterCount count_parameters(const Architecture& model) {
  using P = ParameterCount;
  const double d = model.d_model;
  const int tables = (model.tied_embeddings ? 1 : 2) + (model.encoder_embedding ? 1 : 0);
  const int final_norms = model.has_encoder() ? 2 : 1;
  P count{tables * d * model.vocabulary + final_norms * d};

  std::array<double, 2> position_bias{};  // by side
  for (const Block& block : model.blocks) {
    for (const AttentionShape& attention : block.attention) {
      if (attention.positions == PositionEncoding::relative_bias)
        position_bias[static_cast<int>(block.side)] = 1.0 * model.buckets.count * attention.heads;
    }
    const P own = count_parameters(block);
    for (const auto part : {&P::outside_moe, &P::beside_experts, &P::one_expert, &P::all_experts})
      count.*part += own.*part;
  }
  count.outside_moe += position_bias[0] + position_bias[1];
  return count;
}

ActivationCount count_activations(const Architecture& model, double decoder_length) {
  const double d = model.d_model;
  ActivationCount count;
  for (const Block& block : model.blocks) {
    const double tokens = block.side == Side::decoder ? decoder_length : 1;
    for (const AttentionShape& attention : block.attention) {
      const double keys = attention.cross ? 1 : tokens;
      count.outside_moe += tokens * 2 * d + (tokens + keys) * 2 * attention.width();
    }
    const FeedForwardShape& layer = block.feed_forward;
    const double hidden = layer.matrices() * layer.d_ff;
    if (layer.is_moe()) {
      count.beside_experts +=
          tokens * (2 * d + layer.matrices() * layer.shared_width() + layer.latent);
      count.routed_token += 2.0 * layer.routed_width() + hidden;
    } else {
      count.outside_moe += tokens * (2 * d + hidden);
    }
  }
  return count;
}

}  // namespace switchyard
