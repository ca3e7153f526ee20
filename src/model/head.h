#pragma once

#include "layer/chunks.h"
#include "layer/norm.h"
#include "model/embedding.h"

namespace switchyard {

/// From the last stream to each token's cross-entropy. The logits, in float32, exist a chunk at a
/// time. A tied projection is the embedding, times 1/√d as in T5.
class Head {
 public:
  /// Collective.
  Head(const ExecutionContext& exec, const ModelSpec& spec, Embedding& embedding,
       Workspace& workspace);

  void forward(kernels::Matrix x, std::span<const std::int32_t> targets, std::span<float> losses);
  /// The same, and fills `grad` with the gradient of `weight` times their sum.
  void forward_and_backward(kernels::Matrix x, std::span<const std::int32_t> targets, float weight,
                            std::span<float> losses, kernels::Matrix grad);
  [[nodiscard]] std::vector<float> logits(kernels::Matrix x);

  [[nodiscard]] std::vector<WeightSet*> weights();

 private:
  kernels::Matrix logits_of(kernels::Matrix x);
  void scale(kernels::Matrix rows);

  const ExecutionContext& exec_;
  Embedding& embedding_;
  Workspace& work_;
  Chunks chunks_;
  Norm norm_;
  std::unique_ptr<WeightSet> unembedding_;  ///< null if it is tied
  std::vector<float> factors_;
  kernels::Tensor normed_{exec_.backend}, logits_{exec_.backend};
};

}  // namespace switchyard
