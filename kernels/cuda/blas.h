#pragma once

#include <cublas_v2.h>

#include <string>
#include <vector>

#include "kernels/cuda/side_streams.h"

namespace switchyard::kernels::cuda {

/// A matrix stored row by row, whose rows are `stride` elements apart.
struct Operand {
  std::byte* data;
  std::int64_t stride;
};

/// c[rows, columns] = a[rows, depth] · b[depth, columns].
struct Gemm {
  std::int64_t rows, columns, depth;
  Operand a, b, c;
};

/// What all GEMMs of a call share. Sums are float32, and float32 factors are not rounded.
struct GemmKind {
  bool a_is_transposed = false;  ///< stored as [depth, rows]
  bool b_is_transposed = false;
  Dtype factors = Dtype::fp32;
  Dtype result = Dtype::fp32;  ///< bf16 only of bf16 factors
  float scale = 1;             ///< of each sum, before it is rounded
};

/// Lists of GEMMs. Hopper has a kernel of our own for those in bf16. All others take as few calls
/// of cuBLAS as it allows, and several calls run side by side.
class Blas {
 public:
  Blas(Stream& stream, bool is_hopper);

  /// No size may be 0, and no result may overlap another or a factor.
  void multiply(Call& call, const GemmKind& kind, std::vector<Gemm> gemms) const;
  [[nodiscard]] std::string version() const;

 private:
  using Handle = Owned<cublasHandle_t, cublasDestroy>;

  bool is_hopper_;
  SideStreams sides_;
  /// One for each stream, and so a workspace for each. cuBLAS promises the same bits from several
  /// streams only if they share none.
  Handle handle_;
  std::array<Handle, SideStreams::kCount> side_handles_;
};

}  // namespace switchyard::kernels::cuda
