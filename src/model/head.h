#pragma once

#include "layer/chunks.h"
#include "layer/norm.h"
#include "model/embedding.h"
#include "model/row_scale.h"

namespace switchyard {

/// For each row, in nats; 0 where it has no target.
struct Divergences {
  std::vector<float> reference_loss;
  std::vector<float>
      divergence;  ///< Kullback-Leibler: the mean, under the reference, of its log-ratio
};

class Head;

/// Distillation: a share of each target is another model's prediction.
struct Teaching {
  Head& teacher;
  kernels::Matrix stream;  ///< the teacher's last, for the same batch
  float share;
  std::span<float> divergence;  ///< to be filled: of each row's prediction from the teacher's
};

/// From the last stream to each token's cross-entropy. The logits, in float32, exist a chunk at a
/// time. A tied projection is the embedding.
class Head {
 public:
  /// Collective.
  Head(const ExecutionContext& exec, const ModelSpec& spec, Embedding& embedding,
       Workspace& workspace);

  void forward(kernels::Matrix x, std::span<const std::int32_t> targets, std::span<float> losses);
  /// The same, and fills `grad` with the gradient of `weight` times their sum.
  void forward_and_backward(kernels::Matrix x, std::span<const std::int32_t> targets, float weight,
                            std::span<float> losses, kernels::Matrix grad,
                            const Teaching* teaching);
  /// Of some rows: [row, id].
  [[nodiscard]] std::vector<float> logits(kernels::Matrix x, std::span<const std::int32_t> rows);
  /// The cross-entropy of each of some rows, which may repeat, for its target.
  [[nodiscard]] std::vector<float> losses(kernels::Matrix x, std::span<const std::int32_t> rows,
                                          std::span<const std::int32_t> targets);
  [[nodiscard]] Divergences compare(kernels::Matrix x, kernels::Matrix reference,
                                    std::span<const std::int32_t> targets);

  [[nodiscard]] std::vector<WeightSet*> weights();

 private:
  /// Turns `logits` as `cross_entropy` does with `weight`, and fills the rows' `losses`, their
  /// `reference_losses` and their `divergence`. Returns the reference's softmax less the targets.
  kernels::Matrix diverge(kernels::Matrix logits, const std::function<kernels::Matrix()>& reference,
                          std::span<const std::int32_t> targets, float weight,
                          std::span<float> losses, std::span<float> reference_losses,
                          std::span<float> divergence);
  kernels::Matrix logits_of(kernels::Matrix x);
  kernels::Matrix logits_of(kernels::Matrix x, std::span<const std::int32_t> rows);

  const ExecutionContext& exec_;
  Embedding& embedding_;
  Workspace& work_;
  Chunks chunks_;
  Norm norm_;
  std::unique_ptr<WeightSet> unembedding_;  ///< null if it is tied
  RowScale scale_;                          ///< of the logits
  kernels::Tensor normed_{exec_.backend}, logits_{exec_.backend}, spare_{exec_.backend};
};

}  // namespace switchyard
