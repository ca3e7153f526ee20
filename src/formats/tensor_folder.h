#pragma once

// The weights of a Hugging Face model folder: model.safetensors, or shards and their index.

#include <functional>
#include <map>
#include <span>

#include "formats/arrays.h"
#include "kernels/matrix.h"

namespace switchyard {

/// By name. Only the files' headers are read.
[[nodiscard]] std::map<std::string, Array> read_tensor_folder(const std::filesystem::path& folder);

/// A tensor whose values are asked for when it is written.
struct PlannedTensor {
  std::string name;
  std::vector<std::int64_t> shape;
  std::function<std::vector<float>()> values;
  kernels::Dtype dtype = kernels::Dtype::fp32;

  [[nodiscard]] std::int64_t bytes() const;
};

/// Into a folder that exists, in shards of up to `shard_bytes` or of one tensor. Returns how many.
std::int64_t write_tensor_folder(const std::filesystem::path& folder,
                                 std::span<const PlannedTensor> tensors, double shard_bytes);

}  // namespace switchyard
