// The block GEMM. vector_code.cpp includes this once for each instruction set.

// A tile's sums, one row of the panel and one element of `a` fill the vector registers: 16 of them
// with AVX2, 32 with AVX-512 and NEON.
constexpr int kTileVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr std::int64_t kTileColumns = kTileVectors * kLanes;
static_assert(kTileColumns % kRibbon == 0 || kRibbon % kTileColumns == 0);

/// Steps of a tile between two turns at fetching weights.
constexpr std::int64_t kRun = 32;

/// Which strides the compiler knows. A core that shares its decoder with another thread is short of
/// instructions before it is short of multiply-adds, and a constant stride takes none.
enum class Known : std::uint8_t { nothing, rows_by_ribbons, bands_by_ribbons };

/// Fetches what the next block reads, evenly over this one: a burst would hold up its own loads.
class Fetcher {
 public:
  Fetcher(const BlockGemm& block, std::int64_t tiles)
      : weights_(block.upcoming), end_(weights_ + block.upcoming_bytes), strips_(block.wanted) {
    if (end_ > weights_) {
      each_run_ = 64 * divide_up(block.upcoming_bytes, 64 * tiles * divide_up(block.depth, kRun));
    }
    for (const Strip& strip : strips_) {
      if (strip.rows > 0) each_tile_ = std::max(each_tile_, divide_up(strip.rows, tiles));
    }
  }

  HWY_INLINE void before_run() {
    const std::byte* line = weights_;
    weights_ += std::min<std::int64_t>(each_run_, end_ - weights_);
    for (; line < weights_; line += 64) __builtin_prefetch(line, 0, 2);
  }

  /// The processor's own prefetcher misses rows this short.
  HWY_INLINE void before_tile() {
    for (std::int64_t r = 0; r < each_tile_; ++r) {
      for (Strip& strip : strips_) {
        if (strip.rows == 0) continue;
        for (std::int64_t at = 0; at < strip.row_bytes; at += 64) {
          __builtin_prefetch(strip.first + at, 0, 2);
        }
        strip.first += strip.stride;
        --strip.rows;
      }
    }
  }

 private:
  const std::byte* weights_;
  const std::byte* end_;
  std::array<Strip, 2> strips_;
  std::int64_t each_run_ = 0;   ///< bytes
  std::int64_t each_tile_ = 0;  ///< rows
};

constexpr std::int64_t place_in_panel(std::uint64_t column, std::int64_t ribbon_stride) {
  return static_cast<std::int64_t>(column / kRibbon * ribbon_stride + column % kRibbon);
}

/// Calls visit(sum, its place in `c`).
template <int kRows, int kVectors, class Visit>
HWY_INLINE void for_each_sum(Vector* sums, float* c, std::int64_t stride, const Visit& visit) {
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r, c += stride) {
    asm("" : "+r"(c));  // or the compiler keeps every address on the stack
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) visit(sums[r * kVectors + v], c + v * kLanes);
  }
}

template <int kRows, int kVectors, Known kKnown>
HWY_NOINLINE void multiply_tile(const BlockGemm& block, const float* a, const float* b, float* c,
                                Fetcher& fetcher) {
  const Tag tag;
  constexpr bool kBanded = kKnown == Known::bands_by_ribbons;
  const std::int64_t row_stride = kBanded ? 1 : block.a_row_stride;
  const std::int64_t depth_stride =
      kKnown == Known::nothing ? block.a_depth_stride : (kBanded ? Bands::kTallest : 1);
  const std::int64_t panel_stride = kKnown == Known::nothing ? block.panel_stride : kRibbon;
  const std::int64_t ribbon_stride = block.ribbon_stride;

  Vector sums[kRows * kVectors];
  if (block.resume) {
    for_each_sum<kRows, kVectors>(sums, c, block.c_stride,
                                  [&](Vector& sum, const float* at)
                                      HWY_ATTR { sum = hn::LoadU(tag, at); });
  } else {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = hn::Zero(tag);
  }
  const auto step = [&]() HWY_ATTR __attribute__((always_inline)) {
    Vector weights[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      weights[v] = hn::LoadU(tag, b + place_in_panel(v * kLanes, ribbon_stride));
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Vector x = hn::Set(tag, a[r * row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[r * kVectors + v] = fused(x, weights[v], sums[r * kVectors + v]);
      }
    }
    a += depth_stride;
    b += panel_stride;
  };
  std::int64_t left = block.depth;
  for (; left >= kRun; left -= kRun) {
    if (!kBanded) fetcher.before_run();
#pragma GCC unroll 4
    for (std::int64_t k = 0; k < kRun; ++k) step();
  }
  if (!kBanded && left > 0) fetcher.before_run();
  for (; left > 0; --left) step();

  if (block.add) {
    for_each_sum<kRows, kVectors>(sums, c, block.c_stride, [&](Vector sum, float* at) HWY_ATTR {
      hn::StoreU(hn::Add(hn::LoadU(tag, at), sum), tag, at);
    });
  } else if (block.stream && kVectors * kLanes % kRibbon == 0) {  // only whole cache lines pay
    for_each_sum<kRows, kVectors>(
        sums, c, block.c_stride, [&](Vector sum, float* at) HWY_ATTR { hn::Stream(sum, tag, at); });
  } else {
    for_each_sum<kRows, kVectors>(
        sums, c, block.c_stride, [&](Vector sum, float* at) HWY_ATTR { hn::StoreU(sum, tag, at); });
  }
}

/// By rows, less one.
using TileFunctions = std::array<decltype(&multiply_tile<1, 1, Known::nothing>), Bands::kTallest>;

template <int kVectors, Known kKnown>
constexpr TileFunctions kTiles{
    multiply_tile<1, kVectors, kKnown>, multiply_tile<2, kVectors, kKnown>,
    multiply_tile<3, kVectors, kKnown>, multiply_tile<4, kVectors, kKnown>,
    multiply_tile<5, kVectors, kKnown>, multiply_tile<6, kVectors, kKnown>};

const TileFunctions& whole_tiles(const BlockGemm& block) {
  if (block.panel_stride == kRibbon) {
    if (block.a_band_stride != 0) return kTiles<kTileVectors, Known::bands_by_ribbons>;
    if (block.a_depth_stride == 1) return kTiles<kTileVectors, Known::rows_by_ribbons>;
  }
  return kTiles<kTileVectors, Known::nothing>;
}

const TileFunctions& narrow_tiles(std::int64_t vectors) {
  if constexpr (kTileVectors > 2) {
    if (vectors == 3) return kTiles<3, Known::nothing>;
    if (vectors == 2) return kTiles<2, Known::nothing>;
  }
  return kTiles<1, Known::nothing>;
}

void gemm(const BlockGemm& block) {
  if (block.rows == 0) return;
  const std::int64_t vectors = divide_up(block.columns, kLanes);
  const std::int64_t whole_columns = vectors / kTileVectors * kTileColumns;
  const TileFunctions& whole = whole_tiles(block);
  const TileFunctions& narrow = narrow_tiles(vectors % kTileVectors);
  const Bands bands(block.rows);
  Fetcher fetcher(block, divide_up(vectors, kTileVectors) * bands.count());
  for (std::int64_t band = 0, row = 0; band < bands.count(); ++band) {
    const std::int64_t rows = bands.first(band + 1) - row;
    const float* const a = block.a + (block.a_band_stride != 0 ? band * block.a_band_stride
                                                               : row * block.a_row_stride);
    float* const c = block.c + row * block.c_stride;
    for (std::int64_t column = 0; column < block.columns; column += kTileColumns) {
      fetcher.before_tile();
      (column < whole_columns ? whole : narrow)[rows - 1](
          block, a, block.panel + place_in_panel(column, block.ribbon_stride), c + column, fetcher);
    }
    row += rows;
  }
}

/// `kVectors` vectors of each of `kRows` rows. Each ribbon is a stream of its own, fetched a little
/// ahead: on Zen 3 that reads a third faster than fetching the next block.
template <int kRows, int kVectors>
HWY_INLINE void thin_tile(const BlockGemm& block, const float* a, const std::uint16_t* b,
                          float* c) {
  constexpr std::int64_t kAhead = 16;  // steps
  constexpr std::int64_t kRibbons = divide_up(kVectors * kLanes, kRibbon);
  const Tag tag;
  const hn::RebindToUnsigned<Tag> words;
  const hn::Rebind<std::uint16_t, Tag> halves;
  const std::int64_t row_stride = block.a_row_stride;
  const std::int64_t ribbon_stride = block.ribbon_stride;
  Vector sums[kRows * kVectors];
  for_each_sum<kRows, kVectors>(sums, c, block.c_stride,
                                [&](Vector& sum, const float* at) HWY_ATTR {
                                  sum = block.resume ? hn::LoadU(tag, at) : hn::Zero(tag);
                                });
  const std::uint16_t* ahead = b + kAhead * kRibbon;
  for (std::int64_t left = block.depth; left > 0; --left, ++a, b += kRibbon, ahead += kRibbon) {
    if (left == kAhead) ahead += (kRibbons - 1) * ribbon_stride;  // on to the next tile's ribbons
    // A cache line has two steps.
    for (std::int64_t i = 0; i < kRibbons; i += 2)
      __builtin_prefetch(ahead + (kRibbons > 1 ? i + left % 2 : 0) * ribbon_stride);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const auto stored = hn::LoadU(halves, b + place_in_panel(v * kLanes, ribbon_stride));
      const Vector weights = hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(words, stored)));
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        Vector& sum = sums[r * kVectors + v];
        sum = fused(hn::Set(tag, a[r * row_stride]), weights, sum);
      }
    }
  }
  for_each_sum<kRows, kVectors>(sums, c, block.c_stride,
                                [&](Vector sum, float* at) HWY_ATTR { hn::StoreU(sum, tag, at); });
}

template <int kRows>
HWY_NOINLINE void thin_band(const BlockGemm& block, const std::uint16_t* panel, std::int64_t row) {
  // Eight chains hide the latency of a fused multiply-add.
  constexpr int kVectors = std::min<int>(kPanel / kLanes, kRows == 1   ? 8
                                                          : kRows == 2 ? 4
                                                                       : kTileVectors);
  for (std::int64_t column = 0; column < kPanel; column += kVectors * kLanes) {
    thin_tile<kRows, kVectors>(block, block.a + row * block.a_row_stride,
                               panel + place_in_panel(column, block.ribbon_stride),
                               block.c + row * block.c_stride + column);
  }
}

void thin_gemm(const BlockGemm& block, const std::uint16_t* panel) {
  constexpr std::array kBands{thin_band<1>, thin_band<2>, thin_band<3>, thin_band<4>};
  for (std::int64_t row = 0; row < block.rows; row += 4)
    kBands[std::min<std::int64_t>(4, block.rows - row) - 1](block, panel, row);
}

void to_ribbons(Matrix from, std::int64_t columns, float* to) {
  const std::int64_t ribbon_stride = from.rows * kRibbon;
  const std::int64_t whole = columns / kRibbon * kRibbon;
  const auto copy = [&](const auto* row, const auto& widened) HWY_ATTR {
    for (std::int64_t r = 0; r < from.rows; ++r, row += from.columns, to += kRibbon) {
      float* HWY_RESTRICT into = to;
      for (std::int64_t j = 0; j < whole; j += kRibbon, into += ribbon_stride) {
        widened(row + j, into);
      }
      if (whole == columns) continue;
      std::remove_cv_t<std::remove_reference_t<decltype(*row)>> last[kRibbon] = {};
      std::copy(row + whole, row + columns, last);
      widened(last, into);
    }
  };
  if (from.dtype == Dtype::fp32) {
    copy(reinterpret_cast<const float*>(from.data), [](const float* row, float* into) HWY_ATTR {
      for (std::int64_t j = 0; j < kRibbon; j += kLanes)
        hn::StoreU(hn::LoadU(Tag(), row + j), Tag(), into + j);
    });
  } else {
    copy(reinterpret_cast<const std::uint16_t*>(from.data),
         [](const std::uint16_t* row, float* into) HWY_ATTR {
           for (std::int64_t j = 0; j < kRibbon; ++j) into[j] = from_bf16(row[j]);
         });
  }
}

void finish_streams() { hwy::FlushStream(); }
