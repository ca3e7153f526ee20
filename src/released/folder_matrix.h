#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace switchyard {

/// Consecutive values of one tensor of a Hugging Face folder.
struct TensorPart {
  std::string name;
  std::vector<std::int64_t> shape;  ///< of the whole tensor
  std::int64_t first = 0;
  std::int64_t count = size_of(shape);

  [[nodiscard]] static std::int64_t size_of(std::span<const std::int64_t> shape);
};

/// One matrix of a checkpoint, as parts of tensors end to end.
struct FolderMatrix {
  std::string group;
  std::int32_t layer = 0, expert = 0;
  std::vector<TensorPart> parts;  ///< none for the router of a dense model
  /// They are rows of weights, one for each output, as in torch.nn.Linear.
  bool transposed = false;
  std::vector<std::int32_t> order = {};  ///< if it has any: each output's place among those rows

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t row_width() const { return parts.front().shape.back(); }
  /// From the parts' values to the same in the order of the outputs.
  [[nodiscard]] std::vector<float> in_order(std::vector<float> stored) const;
  /// From [inputs, outputs] to the parts' values.
  [[nodiscard]] std::vector<float> as_stored(std::vector<float> matrix) const;
};

using VisitMatrix = std::function<void(FolderMatrix)>;

/// Of torch.nn.Linear modules of one shape, side by side.
[[nodiscard]] FolderMatrix linear_matrix(std::string group, std::int32_t layer,
                                         const std::vector<std::string>& modules,
                                         std::int64_t inputs, std::int64_t outputs);

inline constexpr const char* kOutputTensor = "lm_head.weight";

}  // namespace switchyard
