#pragma once

#include <array>
#include <deque>

#include "layer/weight_set.h"
#include "layer/workspace.h"
#include "model/row_scale.h"
#include "model/spec.h"

namespace switchyard {

/// A row for each token id. Each use of it has a sum of its own for its gradient, since
/// sums that were mixed on a rank would have other bits on other ranks.
class Embedding {
 public:
  /// Collective.
  Embedding(const ExecutionContext& exec, const ModelSpec& spec);

  void forward(Side side, std::span<const std::int32_t> ids, kernels::Matrix out);
  /// Uses up `grad`.
  void backward(Side side, std::span<const std::int32_t> ids, kernels::Matrix grad,
                WeightSet::Bounds bounds);
  /// For the output projection to fill, if it is tied.
  [[nodiscard]] TreeSum& output_gradient() { return others_.back(); }
  /// Collective. Adds the other uses' sums to the table's, which must be finished.
  void join_gradients(kernels::Tensor& scratch);

  [[nodiscard]] WeightSet& table() { return table_; }
  [[nodiscard]] std::vector<WeightSet*> weights();

 private:
  /// A row that holds part of one id's gradient.
  struct Term {
    std::int32_t id, leaf, row;
  };

  void sum_piece(std::span<const std::int32_t> ids, kernels::Matrix grad, WeightSet::Bounds leaves,
                 kernels::Matrix out);

  kernels::Backend& backend_;
  RowScale scale_;
  WeightSet table_;  ///< its gradient is that of the decoder's input
  std::unique_ptr<WeightSet> encoder_table_;
  std::deque<TreeSum> others_;  ///< of the encoder's input, and of the output, as far as there are
  std::array<kernels::Tensor, 2> sums_{kernels::Tensor(backend_), kernels::Tensor(backend_)};
  Buckets by_id_;
  std::vector<Term> terms_;
  std::vector<std::int32_t> starts_, rows_;
};

}  // namespace switchyard
