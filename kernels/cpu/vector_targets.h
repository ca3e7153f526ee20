#pragma once

// The instruction sets that Highway leaves out. Include this before any of its headers.
//
// SVE vectors cannot be held in arrays, and SSE has no fused multiply-add to be faster with.
// AVX3_DL adds nothing for floats, and Highway 1.0.3 does not compile where -march implies it, as
// on Sapphire Rapids and Zen 5.
#define HWY_DISABLED_TARGETS \
  (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
