#include "model/head.h"

#include <cmath>

namespace switchyard {

using kernels::Matrix;

Head::Head(const ExecutionContext& exec, const ModelSpec& spec, Embedding& embedding,
           Workspace& workspace)
    : exec_(exec),
      embedding_(embedding),
      work_(workspace),
      chunks_(exec.backend, spec.layer_of(Side::decoder).tokens, spec.architecture.vocabulary),
      norm_(exec, spec.layer_of(Side::decoder), 0, "final_gain") {
  if (spec.architecture.tied_embeddings) return;
  unembedding_ = std::make_unique<WeightSet>(
      exec, spec.layer_of(Side::decoder), 0,
      matrix_parameter(spec.layer, "unembedding", Purpose::unembedding, spec.layer.shape.d_model,
                       spec.architecture.vocabulary));
}

std::vector<WeightSet*> Head::weights() {
  if (!unembedding_) return {&norm_.norm_weight()};
  return {&norm_.norm_weight(), unembedding_.get()};
}

void Head::scale(Matrix rows) {
  factors_.resize(rows.rows, 1 / std::sqrt(static_cast<float>(rows.columns)));
  exec_.backend.scale_rows(rows, factors_, rows);
}

Matrix Head::logits_of(Matrix x) {
  norm_.forward(x, normed_.shape_like(x));
  const Matrix logits =
      logits_.shape(x.rows, embedding_.table().parameter().shape.inputs, kernels::Dtype::fp32);
  if (unembedding_) {
    unembedding_->multiply(normed_.view(), logits);
  } else {
    scale(normed_.view());
    embedding_.table().multiply_transposed(normed_.view(), logits);
  }
  return logits;
}

std::vector<float> Head::logits(Matrix x) {
  const Matrix logits = logits_of(x);
  std::vector<float> values(logits.rows * logits.columns);
  exec_.backend.download(logits, values.data());
  return values;
}

void Head::forward(Matrix x, std::span<const std::int32_t> targets, std::span<float> losses) {
  chunks_.for_each(exec_.devices().count, [&](const Chunk& chunk) {
    exec_.backend.cross_entropy(logits_of(chunk.of(x)), targets.subspan(chunk.first_row), 1,
                                losses.subspan(chunk.first_row));
  });
}

void Head::forward_and_backward(Matrix x, std::span<const std::int32_t> targets, float weight,
                                std::span<float> losses, Matrix grad) {
  const Matrix grad_normed = work_.result.shape_like(x);
  const std::array sum{unembedding_ ? &unembedding_->gradient() : &embedding_.output_gradient()};
  chunks_.sum_gradients(sum, work_.hidden, [&](const Chunk& chunk, const auto& add) {
    const Matrix logits = logits_of(chunk.of(x));
    exec_.backend.cross_entropy(logits, targets.subspan(chunk.first_row), weight,
                                losses.subspan(chunk.first_row));
    if (unembedding_) {
      unembedding_->multiply_transposed(logits, chunk.of(grad_normed));
      add(0, normed_.view(), logits);
    } else {
      embedding_.table().multiply(logits, chunk.of(grad_normed));
      scale(chunk.of(grad_normed));
      add(0, logits, normed_.view());
    }
  });
  exec_.backend.clear(grad);
  norm_.backward(x, grad_normed, grad, work_);
}

}  // namespace switchyard
