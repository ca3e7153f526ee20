#pragma once

// A kernel's body is written once, for a warp. Its plain statements hold for all 32 lanes alike and
// write nothing; the lanes part ways only inside `each` and `reduce`. A GPU runs those side by
// side, and a host in turn, with bitwise identical results.

#include <cstdint>

#ifdef __CUDACC__
#define SWITCHYARD_KERNEL __device__
#define SWITCHYARD_PRAGMA(text) _Pragma(#text)
#define SWITCHYARD_UNROLL(times) SWITCHYARD_PRAGMA(unroll times)
#else
#include <array>
#define SWITCHYARD_KERNEL
#define SWITCHYARD_UNROLL(times)
#endif

namespace switchyard::kernels::cuda {

inline constexpr int kLanes = 32;

struct Warp {
#ifdef __CUDACC__
  /// Calls step(lane). No lane may read what another writes in the same step.
  template <class Step>
  __device__ void each(const Step& step) const {
    __syncwarp();
    step(static_cast<int>(threadIdx.x) % kLanes);
    __syncwarp();
  }

  /// The same, joining what the lanes return in a fixed tree. join(a, b) must equal join(b, a).
  template <class T, class Step, class Join>
  __device__ T reduce(const Step& step, const Join& join) const {
    T value{};
    each([&](int lane) { value = step(lane); });
    for (int half = kLanes / 2; half > 0; half /= 2)
      value = join(value, __shfl_xor_sync(~0U, value, half));
    return value;
  }
#else
  template <class Step>
  void each(const Step& step) const {
    // Out of order, so that a body that leans on the order gives a wrong result.
    for (int turn = 0; turn < kLanes; ++turn) step((13 * turn + 7) % kLanes);
  }

  template <class T, class Step, class Join>
  [[nodiscard]] T reduce(const Step& step, const Join& join) const {
    std::array<T, kLanes> values{};
    each([&](int lane) { values[lane] = step(lane); });
    for (int half = kLanes / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane)
        values[lane] = join(values[lane], values[lane + half]);
    }
    return values[0];
  }
#endif

  template <class Step>
  SWITCHYARD_KERNEL void once(const Step& step) const {
    each([&](int lane) {
      if (lane == 0) step();
    });
  }

  /// Calls step(i) for each multiple i of `kStride` below n.
  template <int kStride = 1, class Step>
  SWITCHYARD_KERNEL void for_each(std::int64_t n, const Step& step) const {
    each([&](std::int64_t lane) {
      for (std::int64_t i = lane * kStride; i < n; i += std::int64_t{kLanes} * kStride) step(i);
    });
  }

  /// Joins `none` and term(i) for the same i.
  template <int kStride = 1, class T, class Term, class Join>
  [[nodiscard]] SWITCHYARD_KERNEL T fold(std::int64_t n, T none, const Term& term,
                                         const Join& join) const {
    const auto own = [&](std::int64_t lane) {
      T value = none;
      for (std::int64_t i = lane * kStride; i < n; i += std::int64_t{kLanes} * kStride)
        value = join(value, term(i));
      return value;
    };
    return reduce<T>(own, join);
  }

  template <int kStride = 1, class T = float, class Term>
  [[nodiscard]] SWITCHYARD_KERNEL T sum(std::int64_t n, const Term& term) const {
    return fold<kStride>(n, T{}, term, [](T a, T b) { return a + b; });
  }

  template <class T, class Term>
  [[nodiscard]] SWITCHYARD_KERNEL T highest(std::int64_t n, T least, const Term& term) const {
    return fold(n, least, term, [](T a, T b) { return a > b ? a : b; });
  }
};

}  // namespace switchyard::kernels::cuda
