// Attention, a head of a window at a time. Scores are held as [key, query] for a block of queries,
// so that the softmax needs no sum across a vector, and the backward pass computes them again.

#include <algorithm>

#include "kernels/cpu/lone_query.h"

namespace switchyard::kernels::cpu {
namespace {

class Head : HeadRows {
 public:
  Head(const VectorCode& code, const Attending& in, std::int64_t task, float* scratch)
      : HeadRows(code, in, in.windows[task / in.heads], scratch),
        head_(task % in.heads),
        column_(head_ * width_) {
    const std::int64_t key_column = head_ / in.group() * width_;
    read(in.key_value, window_.first_key, window_.keys, key_column, keys_);
    read(in.key_value, window_.first_key, window_.keys, in.key_value.columns / 2 + key_column,
         values_);
    rotate(keys_, 0, window_.keys, 1, 1);
    for (std::int64_t i = 0; i < diagonals_; ++i) bias_[i] = floats(in.bias.data)[bias_of(i)];
  }

  /// At least what the members and `backward` take.
  static std::int64_t scratch_floats(const Attending& in) {
    const std::int64_t keys = most_keys(in);
    return keys * (4 * stride_of(in) + 2 * kQueries) + 3 * kQueries * stride_of(in) +
           2 * diagonals_of(in, keys);
  }

  void forward(Matrix out) {
    for (std::int64_t first = 0; first < window_.queries; first += kQueries) {
      const Block block = weigh(first);
      mix(values_, weights_, block, queries_);
      write(queries_, out, window_.first_query + first, block.queries, column_);
    }
  }

  void backward(Matrix grad_out, const AttendingGradients& out) {
    float* const grad_keys = take(window_.keys * stride_);
    float* const grad_values = take(window_.keys * stride_);
    float* const grad_weights = take(window_.keys * kQueries);
    float* const grad = take(kQueries * stride_);
    float* const grad_bias = take(diagonals_);
    std::fill_n(grad_keys, 2 * window_.keys * stride_, 0.0F);
    std::fill_n(grad_bias, diagonals_, 0.0F);
    for (std::int64_t first = 0; first < window_.queries; first += kQueries) {
      const Block block = weigh(first);
      read(grad_out, window_.first_query + first, block.queries, column_, grad);
      add_by_key(weights_, grad, block, grad_values);
      compare(values_, grad, block, grad_weights);
      code_.softmax_columns_backward(weights_, block.keys, grad_weights);
      for (std::int64_t key = 0; key < block.keys && diagonals_ > 0; ++key) {
        float* const sums = grad_bias + diagonal(first, key);
        code_.add(sums, grad_weights + key * kQueries, block.queries, sums);
      }
      add_by_key(grad_weights, queries_, block, grad_keys);
      mix(keys_, grad_weights, block, grad);
      rotate(grad, window_.place_of(first), block.queries, -1, in_.scale);
      write(grad, out.query, window_.first_query + first, block.queries, column_);
    }
    rotate(grad_keys, 0, window_.keys, -1, 1);
    write(grad_keys, out.key_value, window_.first_key, window_.keys, column_);
    write(grad_values, out.key_value, window_.first_key, window_.keys, in_.query.columns + column_);
    for (std::int64_t i = 0; i < diagonals_; ++i)
      floats(out.bias_terms.row(window_.first_query))[bias_of(i)] += grad_bias[i];
  }

 private:
  /// Some queries, and how many keys the last of them sees.
  struct Block {
    std::int64_t queries, keys;
  };

  // The bias is the same along a diagonal of the scores, so it is laid out by those.
  static std::int64_t diagonals_of(const Attending& in, std::int64_t keys) {
    return in.bias.rows > 0 ? round_up(2 * keys, kRibbon) : 0;
  }
  [[nodiscard]] std::int64_t diagonal(std::int64_t query, std::int64_t key) const {
    return window_.keys + window_.place_of(query) - key;
  }
  [[nodiscard]] std::int64_t bias_of(std::int64_t diagonal) const {
    const auto reach = static_cast<std::int64_t>(in_.buckets.size() / 2);
    return bucket_at(in_.buckets.data(), reach, window_.keys - diagonal) * in_.heads + head_;
  }

  /// Fills `queries_` and `weights_` for the block from query `first` on.
  Block weigh(std::int64_t first) {
    const std::int64_t count = std::min(kQueries, window_.queries - first);
    const std::int64_t place = window_.place_of(first);
    const Block block{count, in_.causal ? place + count : window_.keys};
    read(in_.query, window_.first_query + first, count, column_, queries_);
    rotate(queries_, place, count, 1, in_.scale);
    compare(keys_, queries_, block, weights_);
    for (std::int64_t key = 0; key < block.keys && diagonals_ > 0; ++key) {
      float* const scores = weights_ + key * kQueries;
      code_.add(scores, bias_ + diagonal(first, key), count, scores);
    }
    code_.softmax_columns(weights_, block.keys, in_.causal ? place : block.keys);
    return block;
  }

  /// A GEMM whose panel and result are kQueries wide.
  static BlockGemm by_query(const float* a, const float* panel, float* c) {
    BlockGemm gemm;
    gemm.a = a;
    gemm.panel = panel;
    gemm.c = c;
    gemm.panel_stride = gemm.c_stride = gemm.columns = kQueries;
    return gemm;
  }

  /// out[key, query] = by_key[key] · rows[query].
  void compare(const float* by_key, const float* rows, Block block, float* out) const {
    if (block.queries < kQueries) std::fill_n(panel_, width_ * kQueries, 0.0F);
    code_.transpose(rows, stride_, block.queries, width_, panel_, kQueries);
    BlockGemm gemm = by_query(by_key, panel_, out);
    gemm.a_row_stride = stride_;
    gemm.rows = block.keys;
    gemm.depth = width_;
    code_.gemm(gemm);
  }

  /// rows[query] = Σ weights[key, query]·by_key[key].
  void mix(const float* by_key, const float* weights, Block block, float* rows) const {
    BlockGemm gemm = by_query(by_key, weights, panel_);
    gemm.a_row_stride = 1;
    gemm.a_depth_stride = stride_;
    gemm.rows = width_;
    gemm.depth = block.keys;
    code_.gemm(gemm);
    code_.transpose(panel_, kQueries, width_, block.queries, rows, stride_);
  }

  /// by_key[key] += Σ weights[key, query]·rows[query].
  void add_by_key(const float* weights, const float* rows, Block block, float* by_key) const {
    BlockGemm gemm;
    gemm.a = weights;
    gemm.a_row_stride = kQueries;
    gemm.panel_stride = gemm.c_stride = stride_;
    gemm.rows = block.keys;
    gemm.depth = block.queries;
    gemm.resume = true;
    for (std::int64_t j = 0; j < width_; j += kPanel) {
      gemm.panel = rows + j;
      gemm.c = by_key + j;
      gemm.columns = std::min(kPanel, width_ - j);
      code_.gemm(gemm);
    }
  }

  std::int64_t head_, column_;
  std::int64_t diagonals_ = diagonals_of(in_, window_.keys);
  float* keys_ = take(window_.keys * stride_);
  float* values_ = take(window_.keys * stride_);
  float* weights_ = take(window_.keys * kQueries);
  float* queries_ = take(kQueries * stride_);
  float* panel_ = take(kQueries * stride_);
  float* bias_ = take(diagonals_);
};

std::int64_t head_count(const Attending& in) {
  return static_cast<std::int64_t>(in.windows.size()) * in.heads;
}

}  // namespace

void CpuBackend::attend(const Attending& in, Matrix out) {
  const std::int64_t needed = std::max(Head::scratch_floats(in), LoneQuery::scratch_floats(in));
  for_each_task(head_count(in), needed, [&](std::int64_t task, float* scratch) {
    const Window window = in.windows[task / in.heads];
    if (!LoneQuery::serves(in, window)) return Head(code_, in, task, scratch).forward(out);
    if (const std::int64_t head = task % in.heads; head % in.group() == 0)
      LoneQuery(code_, in, window, head, scratch).forward(out);
  });
}

void CpuBackend::attend_backward(const Attending& in, Matrix grad_out,
                                 const AttendingGradients& grad) {
  for_each_task(head_count(in), Head::scratch_floats(in), [&](std::int64_t task, float* scratch) {
    Head(code_, in, task, scratch).backward(grad_out, grad);
  });
}

}  // namespace switchyard::kernels::cpu
