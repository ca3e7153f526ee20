#pragma once

#include "model/positions.h"
#include "model/projection.h"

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
        through_keys(exec.backend),
        wide(exec.backend) {}

  Side side;
  Workspace& work;
  Positions positions;
  kernels::Tensor grad_query, grad_key_value, through_keys;
  kernels::Tensor wide;  ///< what a `ColumnMap` reads or fills on the kernel's side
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

/// x + Attention(RMSNorm(x)), of any `AttentionShape`.
class Attention {
 public:
  /// Collective. Self-attention and cross-attention are each numbered from 0.
  Attention(const ExecutionContext& exec, const ModelSpec& spec, const AttentionShape& shape,
            std::int32_t number, AttentionShared& shared);

  void forward(kernels::Matrix x, const AttentionMetadata& metadata, kernels::Matrix out);
  /// Turns `grad`, in place, from the gradient of `out` into that of `x`.
  void backward(kernels::Matrix x, const AttentionMetadata& metadata, kernels::Matrix grad);

  [[nodiscard]] std::vector<WeightSet*> weights();

 private:
  [[nodiscard]] kernels::Matrix keys_from(const AttentionMetadata& metadata) const {
    return shape_.cross ? metadata.memory : normed_.view();
  }
  /// The rows that this pass's keys and values go to: all, or the next of the KV cache.
  kernels::Matrix new_key_rows(const AttentionMetadata& metadata);
  void project_keys(const AttentionMetadata& metadata);
  [[nodiscard]] kernels::Attending operands(std::span<const kernels::Window> windows) const;

  kernels::Backend& backend_;
  AttentionShape shape_;
  AttentionShared& shared_;
  Norm norm_;
  Projection to_query_, to_key_value_;
  std::unique_ptr<Projection> to_rope_key_;  ///< only latent attention has one
  std::unique_ptr<ColumnMap> output_map_;
  WeightSet w_out_;
  kernels::Tensor normed_{backend_}, query_{backend_}, key_value_{backend_}, mixed_{backend_};
};

}  // namespace switchyard
