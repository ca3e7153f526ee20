#include "kernels/cpu/native_code.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "kernels/cpu/vector_code.h"

#define AVX512_BF16 [[gnu::target("avx512f,avx512bw,avx512bf16")]]
#define AMX_BF16 [[gnu::target("amx-tile,amx-bf16")]]

namespace switchyard::kernels::cpu {
namespace {

#include "kernels/cpu/native_tiles.inc"

/// Linux lets a process use the tiles only once it has asked (its x86/xstate.rst).
bool may_use_amx() {
  constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;  // in EDX of CPUID's leaf 7
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
         (edx & kBf16AndTiles) == kBf16AndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

std::vector<const NativeCode*> supported_native_code() {
  static constexpr NativeCode kAmx{"AMX", amx_gemm};
  static constexpr NativeCode kAvx512{"AVX512-BF16", avx512_gemm};
  static const bool has_amx = may_use_amx();
  std::vector<const NativeCode*> codes;
  if (has_amx) codes.push_back(&kAmx);
  if (__builtin_cpu_supports("avx512bf16")) codes.push_back(&kAvx512);
  return codes;
}

}  // namespace switchyard::kernels::cpu

#else

std::vector<const switchyard::kernels::cpu::NativeCode*>
switchyard::kernels::cpu::supported_native_code() {
  return {};
}

#endif
