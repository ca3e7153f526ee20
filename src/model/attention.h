#pragma once

#include "layer/norm.h"
#include "model/positions.h"

namespace switchyard {

/// What the attention of all of a side's blocks shares.
struct AttentionShared {
  /// Collective.
  AttentionShared(const ExecutionContext& exec, const ModelSpec& spec, Side side_,
                  Workspace& workspace)
      : side(side_),
        work(workspace),
        positions(exec, spec, side, workspace),
        grad_query(exec.backend),
        grad_key_value(exec.backend),
        through_keys(exec.backend) {}

  Side side;
  Workspace& work;
  Positions positions;
  kernels::Tensor grad_query, grad_key_value, through_keys;
};

/// Which rows attention looks at.
struct AttentionMetadata {
  std::span<const kernels::Window> windows;
  /// In generation, which has one row a pass: how many came before it. Their keys and values have
  /// been kept.
  std::int64_t cached = 0;
  // For cross-attention: the encoder's output, its leaves, and what its gradient is added to.
  kernels::Matrix memory = {};
  WeightSet::Bounds memory_bounds = {};
  kernels::Matrix grad_memory = {};
};

/// x + Attention(RMSNorm(x)): to the same rows, causally in a decoder, or across to the encoder's.
class Attention {
 public:
  enum class Kind : std::uint8_t { self, cross };

  /// Collective. `number` counts the layers of its kind.
  Attention(const ExecutionContext& exec, const ModelSpec& spec, Kind kind, std::int32_t number,
            AttentionShared& shared);

  void forward(kernels::Matrix x, const AttentionMetadata& metadata, kernels::Matrix out);
  /// Turns `grad`, in place, from the gradient of `out` into that of `x`.
  void backward(kernels::Matrix x, const AttentionMetadata& metadata, kernels::Matrix grad);

  [[nodiscard]] std::vector<WeightSet*> weights() {
    return {&norm_.norm_weight(), &w_query_, &w_key_value_, &w_out_};
  }

 private:
  [[nodiscard]] kernels::Matrix keys_from(const AttentionMetadata& metadata) const {
    return cross_ ? metadata.memory : normed_.view();
  }
  void project_keys(const AttentionMetadata& metadata);
  [[nodiscard]] kernels::Attending operands(std::span<const kernels::Window> windows) const;

  kernels::Backend& backend_;
  bool cross_, scaled_;
  std::int32_t heads_;
  AttentionShared& shared_;
  Norm norm_;
  WeightSet w_query_, w_key_value_, w_out_;
  kernels::Tensor normed_{backend_}, query_{backend_}, key_value_{backend_}, mixed_{backend_};
};

}  // namespace switchyard
