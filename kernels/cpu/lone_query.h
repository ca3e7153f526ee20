#pragma once

#include "kernels/cpu/head_rows.h"

namespace switchyard::kernels::cpu {

/// Attention of a window with one query and no bias, as in decoding. Its time goes into reading the
/// keys, so each is read once for all heads that share it. Every sum has the order that it has
/// among many queries.
class LoneQuery : HeadRows {
 public:
  /// For the group of heads that begins with `first_head`.
  LoneQuery(const VectorCode& code, const Attending& in, Window window, std::int64_t first_head,
            float* scratch)
      : HeadRows(code, in, window, scratch), first_head_(first_head) {}

  static bool serves(const Attending& in, Window window) {
    return window.queries == 1 && in.bias.rows == 0;
  }
  static std::int64_t scratch_floats(const Attending& in) {
    return in.group() * (round_up(most_keys(in), kKeys) + stride_of(in)) +
           2 * kKeys * stride_of(in);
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
  static constexpr std::int64_t kKeys = 32;  ///< of a tile

  /// Reads the keys, or the values at `offset`, into `tile_`, and calls visit(first key, keys).
  template <class Visit>
  void for_each_tile(std::int64_t offset, const Visit& visit) {
    for (std::int64_t key = 0; key < window_.keys; key += kKeys) {
      const std::int64_t keys = std::min(kKeys, window_.keys - key);
      read(in_.key_value, window_.first_key + key, keys, offset + first_head_ / heads_ * width_,
           tile_);
      visit(key, keys);
    }
  }

  void score(std::int64_t key, std::int64_t keys) const {
    rotate(tile_, key, keys, 1, 1);
    if (keys < kKeys) std::fill_n(turned_, width_ * kKeys, 0.0F);
    code_.transpose(tile_, stride_, keys, width_, turned_, kKeys);
    BlockGemm gemm;
    gemm.a = by_head_;
    gemm.a_row_stride = stride_;
    gemm.panel = turned_;
    gemm.panel_stride = kKeys;
    gemm.c = weights_ + key;
    gemm.c_stride = span_;
    gemm.rows = heads_;
    gemm.depth = width_;
    gemm.columns = keys;
    code_.gemm(gemm);
  }

  void mix(std::int64_t key, std::int64_t keys) const {
    BlockGemm gemm;
    gemm.a = weights_ + key;
    gemm.a_row_stride = span_;
    gemm.panel_stride = stride_;
    gemm.c_stride = stride_;
    gemm.rows = heads_;
    gemm.depth = keys;
    gemm.resume = key > 0;
    for (std::int64_t j = 0; j < width_; j += kPanel) {
      gemm.panel = tile_ + j;
      gemm.c = by_head_ + j;
      gemm.columns = std::min(kPanel, width_ - j);
      code_.gemm(gemm);
    }
  }

  std::int64_t first_head_, heads_ = in_.group(), span_ = round_up(window_.keys, kKeys);
  float* weights_ = take(heads_ * span_);    ///< [head, key]
  float* by_head_ = take(heads_ * stride_);  ///< the queries, and then the results
  float* tile_ = take(kKeys * stride_);
  float* turned_ = take(kKeys * stride_);
};

}  // namespace switchyard::kernels::cpu
