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

}  // namespace switchyard::kernels::cuda::ptx
