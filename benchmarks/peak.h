#pragma once

// The multiply-add peak. What includes this is built for the host's widest vectors.

#include "kernels/cpu/vector_targets.h"

#include <hwy/highway.h>

#include <chrono>

namespace switchyard::kernels {

namespace hn = hwy::HWY_NAMESPACE;

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// One core's, in FLOP/s, from chains that never leave the registers.
HWY_ATTR HWY_NOINLINE inline double peak() {
  constexpr int kChains = 12;  // above latency × ports on every core so far
  constexpr int kSteps = 1 << 20;
  const hn::ScalableTag<float> tag;
  volatile float opaque = 0.5F;
  const float seed = opaque;
  const auto half = hn::Set(tag, seed);
  const double seconds = seconds_of([&]() HWY_ATTR {
    hn::Vec<decltype(tag)> sums[kChains];
    for (int i = 0; i < kChains; ++i) sums[i] = hn::Set(tag, seed * static_cast<float>(i));
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (auto& sum : sums) sum = hn::MulAdd(sum, half, half);
    }
    for (int i = 1; i < kChains; ++i) sums[0] = hn::Add(sums[0], sums[i]);
    opaque = hn::GetLane(sums[0]);
  });
  return 2.0 * kChains * kSteps * static_cast<double>(hn::Lanes(tag)) / seconds;
}

}  // namespace switchyard::kernels
