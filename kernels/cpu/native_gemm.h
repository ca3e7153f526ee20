#pragma once

#include "kernels/cpu/native_code.h"
#include "kernels/cpu/regions.h"

namespace switchyard::kernels::cpu {

/// GEMMs of bf16 factors through a `NativeCode`: one task's region at a time.
class NativeGemm {
 public:
  NativeGemm(const VectorCode& code, const NativeCode& native) : code_(code), native_(native) {}

  [[nodiscard]] static std::int64_t packed_bytes(WeightShape shape);
  /// To [panel, block of inputs, ribbon, pair of inputs, kRibbon, 2].
  void pack(const float* weights, bool transpose, WeightShape shape, std::byte* to) const;

  /// Floats of scratch for regions of up to `rows` rows.
  [[nodiscard]] static std::int64_t multiply_scratch(std::int64_t rows, WeightShape shape);
  /// A float32 `a` is rounded first.
  void multiply(Matrix a, const std::byte* weights, WeightShape shape, Matrix out, Region region,
                float* scratch) const;

  [[nodiscard]] static std::int64_t gradient_scratch(std::int64_t rows);
  /// A region of aᵀ·b. `out` is its first element.
  void weight_gradient(Matrix a, Matrix b, Region region, SumTarget out, float* scratch) const;

 private:
  const VectorCode& code_;
  const NativeCode& native_;
};

}  // namespace switchyard::kernels::cpu
