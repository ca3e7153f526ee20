#pragma once

// What transformers calls each matrix of T5 and of Switch Transformers, and how it lays it out.

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "architecture/architecture.h"

namespace switchyard {

/// One matrix of a checkpoint, as tensors side by side.
struct T5Matrix {
  std::string group;
  std::int32_t layer = 0, expert = 0;
  std::vector<std::string> names;   ///< none for the router of a dense model
  std::vector<std::int64_t> shape;  ///< of each
  bool transposed = false;          ///< they are [outputs, inputs], as in torch.nn.Linear

  /// Puts a tensor's values into their places in the matrix, or takes them from there.
  void insert(std::size_t tensor, std::span<const float> values, std::vector<float>& matrix) const;
  [[nodiscard]] std::vector<float> extract(std::size_t tensor, std::span<const float> matrix) const;
  [[nodiscard]] std::int64_t size() const;
};

inline constexpr const char* kSharedTensor = "shared.weight";
inline constexpr const char* kEncoderTensor = "encoder.embed_tokens.weight";
inline constexpr const char* kDecoderTensor = "decoder.embed_tokens.weight";
inline constexpr const char* kOutputTensor = "lm_head.weight";

/// With `as_switch`, by Switch's names; otherwise by T5's, for a model with one expert.
void for_each_t5_matrix(const Architecture& model, bool as_switch,
                        const std::function<void(T5Matrix)>& visit);

}  // namespace switchyard
