#pragma once

// What transformers calls each matrix of a decoder-only model, and how it lays it out.

#include "architecture/architecture.h"
#include "released/folder_matrix.h"

namespace switchyard {

inline constexpr const char* kEmbeddingTensor = "model.embed_tokens.weight";

/// Modules within a block, by default as Qwen and DeepSeek have them.
struct TensorNames {
  std::string_view attention_norm = "input_layernorm";
  std::string_view feed_forward_norm = "post_attention_layernorm";
  std::string_view moe = "mlp";
  // These are within `moe`.
  std::string_view router = "gate";  ///< empty for a dense model, whose one network is `moe` itself
  std::string_view router_bias = {};
  /// Empty where they are the last of the experts, and so have columns in the router too.
  std::string_view shared = "shared_experts";
  std::string_view gate = "gate_proj", up = "up_proj", down = "down_proj";  ///< of an expert
  /// Where all experts are in two tensors instead, [expert, outputs, inputs], their whole names.
  std::string_view stacked_in = {}, stacked_out = {};
  /// In latent attention, RoPE turns neighbours, and not the elements j and n + j.
  bool interleaved_rope = false;

  /// As transformers 5 holds them, and saves them with `save_original_format=False`.
  [[nodiscard]] TensorNames in_memory() const;
  /// One that only a folder with these stacked experts has.
  [[nodiscard]] std::string stacked_tensor(std::int32_t block) const;
};

void for_each_decoder_matrix(const Architecture& model, const TensorNames& names,
                             const VisitMatrix& visit);

/// Whether a model of so many blocks is computed without this tensor: a layer for multi-token
/// prediction, or a table that older files kept.
[[nodiscard]] bool is_spare_decoder_tensor(std::string_view name, std::int64_t blocks,
                                           std::int64_t prediction_layers);

}  // namespace switchyard
