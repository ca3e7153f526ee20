// The block GEMM in AVX-512 BF16 and in AMX. native_code.cpp includes this with the compiler's
// intrinsics, and the tests with software models of them. AVX512_BF16 and AMX_BF16 are the
// attributes of their functions.

/// Fetches the next panel evenly over the steps of this one.
class PanelFetcher {
 public:
  PanelFetcher(const PairGemm& block, std::int64_t steps)
      : next_(block.upcoming),
        lines_(next_ == nullptr ? 0 : round_up(block.depth, kTileDepth) * kPanel * 2 / 64),
        each_(divide_up(lines_, std::max<std::int64_t>(1, steps))) {}

  [[gnu::always_inline]] void step() {
    for (std::int64_t i = 0; i < each_ && lines_ > 0; ++i, --lines_, next_ += 64)
      __builtin_prefetch(next_, 0, 2);
  }

 private:
  const std::byte* next_;
  std::int64_t lines_, each_;
};

constexpr int kRibbons = kPanel / kRibbon;

/// Six rows take 24 registers for their sums, four for the panel and one for `a`.
template <int kRows>
AVX512_BF16 void avx512_band(const PairGemm& block, std::int64_t first, PanelFetcher& fetcher) {
  const std::uint16_t* a = block.a + first * block.a_stride;
  const std::uint16_t* b = block.panel;
  float* const c = block.c + first * kPanel;
  const std::int64_t a_stride = block.a_stride;
  const std::int64_t ribbon_stride = round_up(block.depth, kTileDepth) * kRibbon;
  __m512 sums[kRows * kRibbons];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kRibbons; ++i)
    sums[i] = block.resume ? _mm512_loadu_ps(c + i * kRibbon) : _mm512_setzero_ps();
  for (std::int64_t left = block.depth; left > 0; left -= kTileDepth) {
    fetcher.step();
    for (std::int64_t pairs = divide_up(std::min(left, kTileDepth), 2); pairs > 0; --pairs) {
      __m512i weights[kRibbons];
#pragma GCC unroll 4
      for (int v = 0; v < kRibbons; ++v) weights[v] = _mm512_loadu_si512(b + v * ribbon_stride);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        std::int32_t pair = 0;
        std::memcpy(&pair, a + r * a_stride, sizeof pair);
        const __m512i x = _mm512_set1_epi32(pair);
#pragma GCC unroll 4
        for (int v = 0; v < kRibbons; ++v) {
          sums[r * kRibbons + v] =
              _mm512_dpbf16_ps(sums[r * kRibbons + v], (__m512bh)x, (__m512bh)weights[v]);
        }
      }
      a += 2;
      b += 2 * kRibbon;
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kRibbons; ++i) _mm512_storeu_ps(c + i * kRibbon, sums[i]);
}

void avx512_gemm(const PairGemm& block) {
  constexpr std::array kBands{avx512_band<1>, avx512_band<2>, avx512_band<3>,
                              avx512_band<4>, avx512_band<5>, avx512_band<6>};
  const Bands bands(block.rows);
  PanelFetcher fetcher(block, bands.count() * divide_up(block.depth, kTileDepth));
  for (std::int64_t band = 0; band < bands.count(); ++band)
    kBands[bands.first(band + 1) - bands.first(band) - 1](block, bands.first(band), fetcher);
}

/// What LDTILECFG reads: palette 1, with eight tiles of 16 rows of 64 bytes.
struct alignas(64) TileConfig {
  std::uint8_t palette = 1, start_row = 0, reserved[14] = {};
  std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(TileConfig) == 64);
constexpr TileConfig kTileConfig;

/// Two ribbons of 16 rows or, if `kTall`, of 32. Tiles 0 to 3 hold the sums, 4 and 5 `a`, and 6 and
/// 7 the panel.
template <bool kTall>
AMX_BF16 void amx_tiles(const PairGemm& block, std::int64_t row, std::int64_t ribbon,
                        PanelFetcher& fetcher) {
  const std::int64_t depth = round_up(block.depth, kTileDepth);
  const std::uint16_t* const a = block.a + row * block.a_stride;
  const std::uint16_t* const b = block.panel + ribbon * depth * kRibbon;
  float* const c = block.c + row * kPanel + ribbon * kRibbon;
  const std::int64_t a_bytes = 2 * block.a_stride;
  constexpr std::int64_t kSumBytes = 4 * kPanel;
  constexpr std::int64_t kBelow = kTileRows * kPanel;
  if (block.resume) {
    _tile_loadd(0, c, kSumBytes);
    _tile_loadd(1, c + kRibbon, kSumBytes);
    if constexpr (kTall) {
      _tile_loadd(2, c + kBelow, kSumBytes);
      _tile_loadd(3, c + kBelow + kRibbon, kSumBytes);
    }
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
  for (std::int64_t k = 0; k < depth; k += kTileDepth) {
    fetcher.step();
    _tile_loadd(4, a + k, a_bytes);
    _tile_loadd(6, b + k * kRibbon, 64);
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, b + (depth + k) * kRibbon, 64);
    _tile_dpbf16ps(1, 4, 7);
    if constexpr (kTall) {
      _tile_loadd(5, a + kTileRows * block.a_stride + k, a_bytes);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
  }
  _tile_stored(0, c, kSumBytes);
  _tile_stored(1, c + kRibbon, kSumBytes);
  if constexpr (kTall) {
    _tile_stored(2, c + kBelow, kSumBytes);
    _tile_stored(3, c + kBelow + kRibbon, kSumBytes);
  }
}

AMX_BF16 void amx_gemm(const PairGemm& block) {
  // GCC's tile loads do not tell the compiler that they read memory.
  asm volatile("" ::: "memory");
  _tile_loadconfig(&kTileConfig);
  PanelFetcher fetcher(block, divide_up(block.rows, 2 * kTileRows) * (kRibbons / 2) *
                                  divide_up(block.depth, kTileDepth));
  for (std::int64_t row = 0; row < block.rows; row += 2 * kTileRows) {
    for (std::int64_t ribbon = 0; ribbon < kRibbons; ribbon += 2) {
      (block.rows - row > kTileRows ? amx_tiles<true> : amx_tiles<false>)(block, row, ribbon,
                                                                          fetcher);
    }
  }
  _tile_release();
}
