#pragma once

#include <algorithm>

#include "kernels/cpu/backend.h"

namespace switchyard::kernels::cpu {

/// Shows stored rows as float32: where they lie if they are, and through scratch if they are not.
class Rows {
 public:
  static constexpr std::int64_t kSlots = 3;

  Rows(const VectorCode& code, float* scratch, std::int64_t width)
      : code_(code), scratch_(scratch), width_(width) {}

  [[nodiscard]] float* spare(int slot) const { return scratch_ + slot * width_; }

  /// Where to compute a row that `write` will store.
  [[nodiscard]] float* target(Matrix m, std::int64_t row, int slot) const {
    return m.dtype == Dtype::fp32 ? floats(m.row(row)) : spare(slot);
  }

  [[nodiscard]] float* read(Matrix m, std::int64_t row, int slot) const {
    float* values = target(m, row, slot);
    if (m.dtype != Dtype::fp32) load(code_, m.row(row), m.dtype, m.columns, values);
    return values;
  }

  void write(const float* values, Matrix m, std::int64_t row) const {
    store(code_, values, m.columns, m.row(row), m.dtype);
  }

 private:
  const VectorCode& code_;
  float* scratch_;
  std::int64_t width_;
};

template <class Body>
void CpuBackend::for_each_row(Matrix widest, const Body& body) {
  const std::int64_t block = std::max<std::int64_t>(1, 16384 / widest.columns);
  for_each_task(divide_up(widest.rows, block), Rows::kSlots * widest.columns,
                [&](std::int64_t task, float* scratch) {
                  const Rows rows(code_, scratch, widest.columns);
                  const std::int64_t end = std::min(widest.rows, (task + 1) * block);
                  for (std::int64_t i = task * block; i < end; ++i) body(i, rows);
                });
}

}  // namespace switchyard::kernels::cpu
