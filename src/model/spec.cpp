#include "model/spec.h"

#include "core/blocks.h"

namespace switchyard {

LayerSpec ModelSpec::layer_of(Side side) const {
  LayerSpec own = layer;
  const StreamScales& scales = architecture.scales;
  own.norm_epsilon = static_cast<float>(scales.norm_epsilon / (scales.residual * scales.residual));
  if (side == Side::encoder || !has_encoder()) return own;
  const auto shorten = [&](std::int32_t& tokens) {
    tokens = static_cast<std::int32_t>(divide_up(tokens, sequence_length)) * target_length;
  };
  shorten(own.tokens);
  shorten(own.capacity.group_tokens);
  if (own.learning) shorten(own.learning->balance.sequence);
  return own;
}

}  // namespace switchyard
