#pragma once

#include <string>

#include "layer/layer.h"
#include "store/file.h"

namespace switchyard {

/// Writes one layer's tensors to the group `tensors`. Every call is collective.
class TensorRecord {
 public:
  /// `file` is null on all ranks but the root.
  TensorRecord(const ExecutionContext& exec, const LayerSpec& spec, File* file)
      : exec_(exec), spec_(spec), file_(file) {}

  /// A tensor with a row for each of this rank's tokens.
  void tokens(const std::string& name, kernels::Matrix rows) const;
  void choices(const Saved& saved, std::int32_t width) const;
  /// Those of layer 0.
  void weights() const;
  void gradients(std::span<const Gradient> own) const;

 private:
  [[nodiscard]] Parameter parameter(Weights which) const;
  void write(const std::string& prefix, Weights which, ExpertId expert,
             std::span<const float> values) const;

  const ExecutionContext& exec_;
  const LayerSpec& spec_;
  File* file_;
};

}  // namespace switchyard
