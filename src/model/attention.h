#pragma once

#include <deque>

#include "model/kv_cache.h"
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
  /// If there is one, self-attention reads and extends it, through its windows. Cross-attention
  /// keeps the keys and values of its first pass.
  KvCache* cache = nullptr;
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
  /// Those that `key_value_` has room for.
  [[nodiscard]] std::int32_t key_heads(const LayerSpec& spec) const {
    return spec.backward ? shape_.heads : shape_.kv_heads;
  }
  void project_keys(const AttentionMetadata& metadata);
  [[nodiscard]] kernels::Attending operands(std::span<const kernels::Window> windows) const;

  kernels::Backend& backend_;
  AttentionShape shape_;
  std::int32_t number_;
  std::int64_t key_value_columns_;
  AttentionShared& shared_;
  Norm norm_;
  Projection to_query_;
  std::deque<Projection> to_key_value_;  ///< each fills its part of a row, and they add up
  std::unique_ptr<ColumnMap> output_map_;
  WeightSet w_out_;
  std::unique_ptr<Bias> out_bias_;
  KeptTensors& kept_ = shared_.work.kept;
  kernels::Tensor &normed_ = kept_("normed"), &query_ = kept_("query"), &mixed_ = kept_("mixed");
  kernels::Tensor& key_value_ = shape_.cross ? kept_.own("memory's keys") : kept_("keys");
};

}  // namespace switchyard
