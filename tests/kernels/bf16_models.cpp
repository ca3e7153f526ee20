#include "kernels/bf16_models.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "kernels/cpu/vector_code.h"
#include "kernels/scalar.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
namespace switchyard::kernels::cpu {
namespace {

using __m512 = std::array<float, 16>;
using __m512i = std::array<std::uint16_t, 32>;
using __m512bh = __m512i;

template <class Vector>
Vector loaded(const void* from) {
  Vector v;
  std::memcpy(v.data(), from, sizeof v);
  return v;
}

__m512 _mm512_setzero_ps() { return {}; }
__m512 _mm512_loadu_ps(const float* from) { return loaded<__m512>(from); }
__m512i _mm512_loadu_si512(const void* from) { return loaded<__m512i>(from); }
void _mm512_storeu_ps(float* to, const __m512& v) { std::ranges::copy(v, to); }

__m512i _mm512_set1_epi32(std::int32_t value) {
  std::array<std::int32_t, 16> lanes;
  lanes.fill(value);
  return loaded<__m512i>(lanes.data());
}

/// VDPBF16PS adds the odd term first.
__m512 _mm512_dpbf16_ps(__m512 sums, const __m512bh& a, const __m512bh& b) {
  for (int i = 0; i < 32; ++i)
    sums[i / 2] = std::fma(from_bf16(a[i ^ 1]), from_bf16(b[i ^ 1]), sums[i / 2]);
  return sums;
}

/// Palette 1 has eight tiles of up to 16 rows of 64 bytes.
struct Tile {
  std::array<__m512i, 16> data;
  int rows, row_bytes;
};
thread_local std::array<Tile, 8> tiles;

/// A tile that is not configured raises #UD.
Tile& tile(int number) {
  if (tiles.at(number).rows == 0) throw std::logic_error("the tile is not configured");
  return tiles[number];
}

void _tile_loadconfig(const void* config) {
  const auto bytes = loaded<std::array<std::uint8_t, 64>>(config);
  auto rest = bytes;
  for (int i = 0; i < 8; ++i) {
    tiles[i] = {{}, std::exchange(rest[48 + i], 0), std::exchange(rest[16 + 2 * i], 0)};
    if (tiles[i].rows > 16 || tiles[i].row_bytes > 64) throw std::logic_error("too large a tile");
  }
  if (rest != decltype(rest){1}) throw std::logic_error("not palette 1, or a reserved byte is set");
}

void _tile_release() { tiles = {}; }
void _tile_zero(int number) { tile(number).data = {}; }

void _tile_loadd(int number, const void* from, std::int64_t stride) {
  Tile& t = tile(number);
  for (int r = 0; r < t.rows; ++r)
    std::memcpy(t.data[r].data(), static_cast<const std::byte*>(from) + r * stride, t.row_bytes);
}

void _tile_stored(int number, void* to, std::int64_t stride) {
  const Tile& t = tile(number);
  for (int r = 0; r < t.rows; ++r)
    std::memcpy(static_cast<std::byte*>(to) + r * stride, t.data[r].data(), t.row_bytes);
}

/// TDPBF16PS sums the even and the odd terms apart, and then adds both.
void _tile_dpbf16ps(int sums, int left, int right) {
  Tile& c = tile(sums);
  const Tile& a = tile(left);
  const Tile& b = tile(right);
  if (c.rows != a.rows || c.row_bytes != b.row_bytes || a.row_bytes != 4 * b.rows)
    throw std::logic_error("the tiles' shapes do not match");
  for (int m = 0; m < c.rows; ++m) {
    std::array<float, 32> parts{};
    for (int k = 0; k < b.rows; ++k) {
      for (int i = 0; i < b.row_bytes / 2; ++i)
        parts[i] = std::fma(from_bf16(a.data[m][2 * k + i % 2]), from_bf16(b.data[k][i]), parts[i]);
    }
    auto row = loaded<__m512>(c.data[m].data());
    for (int i = 0; i < 32; i += 2) row[i / 2] += parts[i] + parts[i + 1];
    c.data[m] = loaded<__m512i>(row.data());
  }
}
// NOLINTEND(bugprone-reserved-identifier)

#define AVX512_BF16
#define AMX_BF16
#include "kernels/cpu/native_tiles.inc"

}  // namespace
}  // namespace switchyard::kernels::cpu

namespace switchyard::testing {

const kernels::cpu::NativeCode kModelledAvx512{"modelled AVX512-BF16", kernels::cpu::avx512_gemm};
const kernels::cpu::NativeCode kModelledAmx{"modelled AMX", kernels::cpu::amx_gemm};

}  // namespace switchyard::testing
