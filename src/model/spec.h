#pragma once

#include "architecture/counts.h"
#include "layer/spec.h"
#include "model/spans.h"

namespace switchyard {

/// All that decides what a language model computes. Nothing here depends on the ranks.
struct ModelSpec {
  Architecture architecture;
  LayerSpec layer;  ///< of the MoE layers, on the side that reads the text
  std::int32_t sequence_length = 1;
  // A model with an encoder reads corrupted text, and its decoder writes what was cut out.
  std::int32_t target_length = 1;  ///< of the decoder's sequences
  SpanRule spans = {};
  std::int32_t start_token = 0, end_token = 1;
  std::optional<std::int32_t> pair_end = {};  ///< what follows a decoder's target, in a pair
  bool pads = false;                          ///< any batch may have padding

  [[nodiscard]] bool has_encoder() const { return architecture.has_encoder(); }
  [[nodiscard]] std::int32_t moe_layers() const { return architecture.moe_layers(); }

  /// The sentinels follow a tokenizer's `pieces`; where there is no room, they take the last ids.
  [[nodiscard]] Marks marks(std::int32_t pieces) const {
    return {start_token, end_token,
            std::min(architecture.vocabulary, pieces + Marks::kSentinels) - 1};
  }

  /// The tokens of text that fill a sequence.
  [[nodiscard]] std::int32_t text_length() const {
    return has_encoder() ? spans.filling(sequence_length).tokens : sequence_length;
  }

  /// The stream is held divided by the residual scale, so that no branch need be scaled. A norm
  /// undoes that, once its ε is divided by the square; `layer_of` does so.
  [[nodiscard]] float embedding_factor() const {
    return static_cast<float>(architecture.scales.embedding / architecture.scales.residual);
  }

  /// `layer`, with the tokens of one side.
  [[nodiscard]] LayerSpec layer_of(Side side) const;
};

}  // namespace switchyard
