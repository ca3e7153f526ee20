#pragma once

// How a kernel reads and writes stored elements.

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>

#include "kernels/cuda/launch.h"
#include "kernels/scalar.h"

#ifdef __CUDACC__
#include "kernels/cuda/ptx.h"
#endif

namespace switchyard::kernels::cuda {

/// Elements that a lane takes at a time: 16 bytes of bf16.
inline constexpr int kPack = 8;

struct Pack {
  float values[kPack] = {};

  SWITCHYARD_KERNEL float& operator[](int j) { return values[j]; }
  SWITCHYARD_KERNEL float operator[](int j) const { return values[j]; }
};

/// The pack of element(j).
template <class Make>
SWITCHYARD_KERNEL Pack pack_of(const Make& element) {
  Pack pack;
  for (int j = 0; j < kPack; ++j) pack[j] = element(j);
  return pack;
}

SWITCHYARD_KERNEL inline float dot(const Pack& a, const Pack& b) {
  float sum = 0;
  for (int j = 0; j < kPack; ++j) sum = std::fma(a[j], b[j], sum);
  return sum;
}

SWITCHYARD_KERNEL inline float* floats(Matrix m, std::int64_t row = 0) {
  return reinterpret_cast<float*>(m.row(row));
}

/// Consecutive elements, seen as float32. A pack moves in 16-byte accesses if it is whole and
/// aligned, and otherwise element by element, reading zeros past the end.
class Row {
 public:
  struct alignas(16) Words {
    std::uint32_t word[4];
  };
  /// A pack as it is in memory.
  struct Stored {
    Words low = {}, high = {};
  };

  SWITCHYARD_KERNEL Row(Matrix m, std::int64_t row) : Row(m, row, 0, m.columns) {}
  SWITCHYARD_KERNEL Row(Matrix m, std::int64_t row, std::int64_t first, std::int64_t size)
      : data_(m.row(row) + first * size_of(m.dtype)), size_(size), dtype_(m.dtype) {}

  [[nodiscard]] SWITCHYARD_KERNEL std::int64_t size() const { return size_; }
  /// The same row, which the caller knows to be whole and aligned packs of this dtype.
  [[nodiscard]] SWITCHYARD_KERNEL Row packed_as(Dtype dtype) const {
    Row row = *this;
    row.dtype_ = dtype;
    row.is_packed_ = true;
    return row;
  }

  SWITCHYARD_KERNEL float operator[](std::int64_t i) const {
    return dtype_ == Dtype::fp32 ? *at<float>(i) : from_bf16(*at<std::uint16_t>(i));
  }

  SWITCHYARD_KERNEL void set(std::int64_t i, float value) const {
    if (dtype_ == Dtype::fp32) {
      *at<float>(i) = value;
    } else {
      *at<std::uint16_t>(i) = to_bf16(value);
    }
  }

  /// A load in two halves. A warp waits for memory only in the second.
  [[nodiscard]] SWITCHYARD_KERNEL Stored fetch(std::int64_t i) const {
    if (is_wide(i)) return {*at<Words>(i), dtype_ == Dtype::fp32 ? at<Words>(i)[1] : Words{}};
    // Elements shift through the pack, since an unrolled loop would hold an address for each.
    Pack pack;
    SWITCHYARD_UNROLL(1)
    for (std::int64_t last = end_of_pack(i) - 1; last >= i; --last)
      pack = pack_of([&](int j) { return j == 0 ? (*this)[last] : pack[j - 1]; });
    return narrow(pack);
  }
  [[nodiscard]] SWITCHYARD_KERNEL Pack widen(const Stored& stored) const {
    if (dtype_ == Dtype::bf16) {
      return pack_of([&](int j) {
        return from_bf16(static_cast<std::uint16_t>(stored.low.word[j / 2] >> (j % 2 * 16)));
      });
    }
    return pack_of(
        [&](int j) { return bits_as<float>((j < 4 ? stored.low : stored.high).word[j % 4]); });
  }
  [[nodiscard]] SWITCHYARD_KERNEL Pack load(std::int64_t i) const { return widen(fetch(i)); }

  SWITCHYARD_KERNEL void store(std::int64_t i, Pack pack) const {
    if (is_wide(i)) {
      const Stored stored = narrow(pack);
      *at<Words>(i) = stored.low;
      if (dtype_ == Dtype::fp32) at<Words>(i)[1] = stored.high;
      return;
    }
    SWITCHYARD_UNROLL(1)
    for (const std::int64_t end = end_of_pack(i); i < end; ++i) {
      set(i, pack[0]);
      pack = pack_of([&](int j) { return pack[(j + 1) % kPack]; });
    }
  }

 private:
  [[nodiscard]] SWITCHYARD_KERNEL Stored narrow(const Pack& pack) const {
    if (dtype_ == Dtype::fp32) {
      const auto word = [&](int j) { return bits_as<std::uint32_t>(pack[j]); };
      return {{{word(0), word(1), word(2), word(3)}}, {{word(4), word(5), word(6), word(7)}}};
    }
    const auto pair = [&](int j) {
#ifdef __CUDACC__
      return ptx::bf16_pair(pack[j], pack[j + 1]);
#else
      return to_bf16(pack[j]) | std::uint32_t{to_bf16(pack[j + 1])} << 16;
#endif
    };
    return {{{pair(0), pair(2), pair(4), pair(6)}}};
  }
  [[nodiscard]] SWITCHYARD_KERNEL std::int64_t end_of_pack(std::int64_t i) const {
    return i + kPack < size_ ? i + kPack : size_;
  }
  template <class T>
  [[nodiscard]] SWITCHYARD_KERNEL T* at(std::int64_t i) const {
    return reinterpret_cast<T*>(data_ + i * size_of(dtype_));
  }
  [[nodiscard]] SWITCHYARD_KERNEL bool is_wide(std::int64_t i) const {
    return is_packed_ || (i + kPack <= size_ &&
                          reinterpret_cast<std::uintptr_t>(at<std::byte>(i)) % sizeof(Words) == 0);
  }

  std::byte* data_;
  std::int64_t size_;
  Dtype dtype_;
  bool is_packed_ = false;
};

/// Whether every row is whole and aligned packs of this dtype.
inline bool is_packed(Matrix m, Dtype dtype) {
  return m.rows == 0 || (m.dtype == dtype && m.columns % kPack == 0 &&
                         reinterpret_cast<std::uintptr_t>(m.data) % 16 == 0);
}

/// Makes a kernel's rows. Where the compiler sees that they are packed, their loads have no
/// branches between them, and so are under way together.
struct Rows {
  bool are_packed;

  SWITCHYARD_KERNEL Row operator()(Row tokens) const {
    return are_packed ? tokens.packed_as(Dtype::bf16) : tokens;
  }
  SWITCHYARD_KERNEL Row operator()(Matrix tokens, std::int64_t row) const {
    return (*this)(Row(tokens, row));
  }
  [[nodiscard]] SWITCHYARD_KERNEL Row of_floats(Matrix m, std::int64_t row) const {
    return are_packed ? Row(m, row).packed_as(Dtype::fp32) : Row(m, row);
  }
};

template <bool kPacked, class Body>
struct WithRows {
  Body body;

  SWITCHYARD_KERNEL void operator()(Warp warp, std::int64_t task) const {
    body(warp, task, Rows{kPacked});
  }
};

/// The matrices that a kernel reads or writes through `Rows`.
struct RowsOf {
  std::initializer_list<Matrix> tokens, floats = {};
};

/// Queues body(warp, task, rows) for each task, with a kernel of its own for packed bf16 tokens.
template <class Body>
void launch_on_rows(const Call& call, std::int64_t tasks, const RowsOf& used, const Body& body) {
  const auto all = [](std::initializer_list<Matrix> list, Dtype dtype) {
    return std::all_of(list.begin(), list.end(), [&](Matrix m) { return is_packed(m, dtype); });
  };
  if (all(used.tokens, Dtype::bf16) && all(used.floats, Dtype::fp32))
    return launch(call, tasks, WithRows<true, Body>{body});
  launch(call, tasks, WithRows<false, Body>{body});
}

/// Elements that a warp takes where a matrix's rows do not matter.
inline constexpr std::int64_t kStretch = 2048;

constexpr std::int64_t stretches(Matrix m, std::int64_t each = kStretch) {
  return divide_up(m.rows * m.columns, each);
}

SWITCHYARD_KERNEL inline Row stretch(Matrix m, std::int64_t number, std::int64_t each = kStretch) {
  const std::int64_t left = m.rows * m.columns - number * each;
  return {m, 0, number * each, left < each ? left : each};
}

SWITCHYARD_KERNEL inline float dot(Warp warp, Row a, Row b) {
  return warp.sum<kPack>(a.size(), [&](std::int64_t i) { return dot(a.load(i), b.load(i)); });
}

/// The softmax of n logits, without storing it. All is NaN if a logit is not finite.
struct Softmax {
  float top, total;

  template <class Logit>
  SWITCHYARD_KERNEL Softmax(Warp warp, std::int64_t n, const Logit& logit)
      : top(warp.highest(n, std::numeric_limits<float>::lowest(), logit)),
        total(warp.sum(n, [&](std::int64_t i) {
          const float x = logit(i);
          return exponential(x - top) + x * 0;
        })) {}

  SWITCHYARD_KERNEL float operator()(float logit) const {
    return exponential(logit - top) * (1 / total);
  }
  [[nodiscard]] SWITCHYARD_KERNEL bool finite() const { return total >= 1; }
  [[nodiscard]] SWITCHYARD_KERNEL float log_total() const {
    return finite() ? top + logarithm(total) : total;
  }
};

}  // namespace switchyard::kernels::cuda
