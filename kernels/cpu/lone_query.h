#pragma once

#include "kernels/cpu/head_rows.h"

namespace switchyard::kernels::cpu {

/// Attention of a window with one query and no bias, as in decoding. Its time goes into reading the
/// keys, so each is read once for all heads that share it, and a row's heads are read together.
/// Every sum has the order that it has among many queries.
class LoneQuery : HeadRows {
 public:
  /// For `heads` heads from `first_head` on, which are whole groups.
  LoneQuery(const VectorCode& code, const Attending& in, Window window, std::int64_t first_head,
            std::int64_t heads, float* scratch)
      : HeadRows(code, in, window, scratch), first_head_(first_head), heads_(heads) {}

  static bool serves(const Attending& in, Window window) {
    return window.queries == 1 && in.bias.rows == 0;
  }
  static std::int64_t scratch_floats(const Attending& in) {
    return in.heads * (round_up(most_keys(in), kPanel) + stride_of(in)) +
           2 * kPanel * stride_of(in);
  }

  void forward(Matrix out) {
    for (std::int64_t h = 0; h < heads_; ++h) {
      read(in_.query, window_.first_query, 1, (first_head_ + h) * width_, by_head_ + h * stride_);
      rotate(by_head_ + h * stride_, window_.place_of(0), 1, 1, in_.scale);
    }
    for_each_tile(0, [&](auto... tile) { score(tile...); });
    for (std::int64_t h = 0; h < heads_; ++h) code_.softmax_row(weights_ + h * span_, window_.keys);
    for_each_tile(in_.key_value.columns / 2, [&](auto... tile) { mix(tile...); });
    for (std::int64_t h = 0; h < heads_; ++h)
      write(by_head_ + h * stride_, out, window_.first_query, 1, (first_head_ + h) * width_);
  }

 private:
  /// Fills `tile_` from the keys, or from the values at `offset`, and calls visit(first of the
  /// group's heads, first key, keys).
  template <class Visit>
  void for_each_tile(std::int64_t offset, const Visit& visit) {
    const Matrix all = in_.key_value;
    const std::int64_t bytes = width_ * size_of(all.dtype);
    for (std::int64_t key = 0; key < window_.keys; key += kPanel) {
      const std::int64_t keys = std::min(kPanel, window_.keys - key);
      for (std::int64_t h = 0; h < heads_; h += group_) {
        const std::int64_t column = offset + (first_head_ + h) / group_ * width_;
        read(all, window_.first_key + key, keys, column, tile_);
        wanted_ = {from_column(all, column).row(window_.first_key + key + keys),
                   std::min(kPanel, window_.keys - key - keys), bytes, all.row_bytes()};
        visit(h, key, keys);
      }
    }
  }

  void score(std::int64_t head, std::int64_t key, std::int64_t keys) const {
    rotate(tile_, key, keys, 1, 1);
    if (keys < kPanel) std::fill_n(turned_, width_ * kPanel, 0.0F);
    code_.transpose(tile_, stride_, keys, width_, turned_, kPanel);
    BlockGemm gemm;
    gemm.a = by_head_ + head * stride_;
    gemm.a_row_stride = stride_;
    gemm.panel = turned_;
    gemm.panel_stride = kPanel;
    gemm.c = weights_ + head * span_ + key;
    gemm.c_stride = span_;
    gemm.rows = group_;
    gemm.depth = width_;
    gemm.columns = keys;
    gemm.wanted[0] = wanted_;
    code_.gemm(gemm);
  }

  void mix(std::int64_t head, std::int64_t key, std::int64_t keys) const {
    BlockGemm gemm;
    gemm.a = weights_ + head * span_ + key;
    gemm.a_row_stride = span_;
    gemm.panel_stride = gemm.c_stride = stride_;
    gemm.rows = group_;
    gemm.depth = keys;
    gemm.resume = key > 0;
    gemm.wanted[0] = wanted_;
    for (std::int64_t j = 0; j < width_; j += kPanel) {
      gemm.panel = tile_ + j;
      gemm.c = by_head_ + head * stride_ + j;
      gemm.columns = std::min(kPanel, width_ - j);
      code_.gemm(gemm);
    }
  }

  std::int64_t first_head_, heads_;
  std::int64_t group_ = in_.group(), span_ = round_up(window_.keys, kPanel);
  Strip wanted_;
  float* weights_ = take(heads_ * span_);    ///< [head, key]
  float* by_head_ = take(heads_ * stride_);  ///< the queries, and then the results
  float* tile_ = take(kPanel * stride_);
  float* turned_ = take(kPanel * stride_);
};

}  // namespace switchyard::kernels::cpu
