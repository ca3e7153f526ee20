#pragma once

// Single instructions of the PTX ISA, for the kernels that drive the tensor cores themselves. Only
// nvcc reads this. An address in shared memory is a 32-bit number.

#include <cstdint>

namespace switchyard::kernels::cuda::ptx {

using std::uint32_t;

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Two neighbours in memory, rounded to bf16.
__device__ inline uint32_t bf16_pair(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

/// Starts copying 16 bytes to shared memory. Unless they are `present`, it writes zeros.
__device__ inline void start_copy(const void* from, uint32_t to, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(present ? 16 : 0)
               : "memory");
}

__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Four 8 × 8 matrices of bf16. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool kTranspose>
__device__ void load_matrices(uint32_t row, uint32_t (&to)[4]) {
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
  }
}

/// A warp's sums[16, 8] += a[16, 16] · b[16, 8]. Lane l has two neighbours of row l / 4, from
/// column 2(l % 4), and then the two 8 rows below.
__device__ inline void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b_top,
                                    uint32_t b_bottom) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_top), "r"(b_bottom));
}

__device__ inline float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

}  // namespace switchyard::kernels::cuda::ptx
