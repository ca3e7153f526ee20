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
    return in.heads * (round_up(most_keys(in), kKeys) + stride_of(in)) +
           kKeys * (stride_of(in) + tile_stride_of(in.key_value.columns / 2));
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

  /// With room for a last vector, and so that rows fall into different sets of the cache.
  static std::int64_t tile_stride_of(std::int64_t columns) {
    return round_up(columns, kRibbon) + kRibbon;
  }

  /// Takes the keys, or the values at `offset`, a tile at a time, and calls visit(a group's part of
  /// the tile, its first head, first key, keys).
  template <class Visit>
  void for_each_tile(std::int64_t offset, const Visit& visit) {
    const Matrix own = from_column(in_.key_value, offset + first_head_ / group_ * width_)
                           .slice(window_.first_key, window_.keys);
    const std::int64_t groups = heads_ / group_;
    for (std::int64_t key = 0; key < own.rows; key += kKeys) {
      const std::int64_t keys = std::min(kKeys, own.rows - key);
      code_.copy_block(own.slice(key, keys), columns_, tile_, tile_stride_);
      for (std::int64_t r = 0; r < keys; ++r)
        std::fill_n(tile_ + r * tile_stride_ + columns_, kRibbon, 0.0F);
      for (std::int64_t g = 0; g < groups; ++g) visit(tile_ + g * width_, g * group_, key, keys);
    }
  }

  void score(float* tile, std::int64_t head, std::int64_t key, std::int64_t keys) const {
    if (in_.rope.rows > 0) code_.rotate(tile, tile_stride_, in_.rope.slice(key, keys), 1);
    if (keys < kKeys) std::fill_n(turned_, width_ * kKeys, 0.0F);
    code_.transpose(tile, tile_stride_, keys, width_, turned_, kKeys);
    BlockGemm gemm;
    gemm.a = by_head_ + head * stride_;
    gemm.a_row_stride = stride_;
    gemm.panel = turned_;
    gemm.panel_stride = kKeys;
    gemm.c = weights_ + head * span_ + key;
    gemm.c_stride = span_;
    gemm.rows = group_;
    gemm.depth = width_;
    gemm.columns = keys;
    code_.gemm(gemm);
  }

  void mix(const float* tile, std::int64_t head, std::int64_t key, std::int64_t keys) const {
    BlockGemm gemm;
    gemm.a = weights_ + head * span_ + key;
    gemm.a_row_stride = span_;
    gemm.panel_stride = tile_stride_;
    gemm.c_stride = stride_;
    gemm.rows = group_;
    gemm.depth = keys;
    gemm.resume = key > 0;
    for (std::int64_t j = 0; j < width_; j += kPanel) {
      gemm.panel = tile + j;
      gemm.c = by_head_ + head * stride_ + j;
      gemm.columns = std::min(kPanel, width_ - j);
      code_.gemm(gemm);
    }
  }

  std::int64_t first_head_, heads_;
  std::int64_t group_ = in_.group(), span_ = round_up(window_.keys, kKeys);
  std::int64_t columns_ = heads_ / group_ * width_, tile_stride_ = tile_stride_of(columns_);
  float* weights_ = take(heads_ * span_);    ///< [head, key]
  float* by_head_ = take(heads_ * stride_);  ///< the queries, and then the results
  float* tile_ = take(kKeys * tile_stride_);
  float* turned_ = take(kKeys * stride_);
};

}  // namespace switchyard::kernels::cpu
