#pragma once

#include <algorithm>

#include "kernels/cpu/backend.h"

namespace switchyard::kernels::cpu {

/// What a task of attention is built on: float32 copies of one head's rows, in its scratch.
class HeadRows {
 public:
  static std::int64_t stride_of(const Attending& in) { return round_up(in.width(), kRibbon); }
  static std::int64_t most_keys(const Attending& in) {
    std::int64_t keys = 0;
    for (const Window& window : in.windows) keys = std::max(keys, window.keys);
    return keys;
  }

 protected:
  HeadRows(const VectorCode& code, const Attending& in, Window window, float* scratch)
      : code_(code), in_(in), window_(window), free_(scratch) {}

  float* take(std::int64_t floats) { return std::exchange(free_, free_ + floats); }

  void read(Matrix from, std::int64_t first, std::int64_t rows, std::int64_t column,
            float* to) const {
    if (stride_ > width_) std::fill_n(to, rows * stride_, 0.0F);
    code_.copy_block(from_column(from.slice(first, rows), column), width_, to, stride_);
  }

  void write(const float* from, Matrix to, std::int64_t first, std::int64_t rows,
             std::int64_t column) const {
    if (to.dtype == Dtype::fp32) {
      return code_.copy_rows(from, stride_, rows, width_, floats(to.row(first)) + column,
                             to.columns);
    }
    for (std::int64_t r = 0; r < rows; ++r) {
      store(code_, from + r * stride_, width_, from_column(to, column).row(first + r), to.dtype);
    }
  }

  /// Turns rows by their places in the window, forward or back, and scales them.
  void rotate(float* rows, std::int64_t first, std::int64_t count, float direction,
              float factor) const {
    if (factor != 1) code_.scale(rows, factor, count * stride_, rows);
    if (in_.rope.rows > 0) code_.rotate(rows, stride_, in_.rope.slice(first, count), direction);
  }

  const VectorCode& code_;
  const Attending& in_;
  Window window_;
  std::int64_t width_ = in_.width(), stride_ = stride_of(in_);

 private:
  float* free_;
};

}  // namespace switchyard::kernels::cpu
