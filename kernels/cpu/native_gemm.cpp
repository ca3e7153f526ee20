#include "kernels/cpu/native_gemm.h"

#include <cstring>

namespace switchyard::kernels::cpu {
namespace {

constexpr std::int64_t kNativeDepth = 512;  // terms of a block: its panel has 64 KiB
constexpr std::int64_t kNativePairs = kNativeDepth / 2;
/// Rows are a cache line longer than they need be, so that they fall into different sets.
constexpr std::int64_t kPairStride = kNativePairs + 16;

std::int64_t padded_stride(WeightShape shape) {
  return round_up(shape.inputs, kTileDepth) + kTileDepth;
}

std::uint16_t* halves(void* memory) { return static_cast<std::uint16_t*>(memory); }

/// [pair of rows, column], with zeros up to a whole tile and to `width` columns.
void pair_up(const VectorCode& code, Matrix from, std::int64_t columns, std::int64_t width,
             float* to) {
  const std::int64_t pairs = round_up(from.rows, kTileDepth) / 2;
  const std::int64_t full = columns < width ? 0 : from.rows / 2;
  std::fill(to + full * width, to + pairs * width, 0.0F);
  if (columns > 0) code.to_pairs(from, columns, to, width);
}

}  // namespace

std::int64_t NativeGemm::packed_bytes(WeightShape shape) {
  return round_up(shape.outputs, kPanel) * round_up(shape.inputs, kTileDepth) * 2;
}

void NativeGemm::pack(const float* weights, bool transpose, WeightShape shape,
                      std::byte* to) const {
  std::array<float, kNativeDepth * kRibbon> ribbon;
  std::array<std::byte, kNativeDepth * kRibbon * 2> rounded;
  for (std::int64_t panel = 0; panel < shape.outputs; panel += kPanel) {
    for (std::int64_t k = 0; k < shape.inputs; k += kNativeDepth) {
      const std::int64_t depth = std::min(kNativeDepth, shape.inputs - k);
      for (std::int64_t column = panel; column < panel + kPanel; column += kRibbon) {
        gather_ribbon(code_, weights, transpose, shape, {k, depth, column, kRibbon}, ribbon.data());
        code_.narrow(ribbon.data(), depth * kRibbon, halves(rounded.data()));
        pair_up(code_, {rounded.data(), depth, kRibbon, Dtype::bf16}, kRibbon, kRibbon, floats(to));
        to += round_up(depth, kTileDepth) * kRibbon * 2;
      }
    }
  }
}

std::int64_t NativeGemm::multiply_scratch(std::int64_t rows, WeightShape shape) {
  return round_up(rows, kTileRows) * (kPanel + padded_stride(shape) / 2);
}

void NativeGemm::multiply(Matrix a, const std::byte* weights, WeightShape shape, Matrix out,
                          Region region, float* scratch) const {
  const std::int64_t padded_depth = round_up(shape.inputs, kTileDepth);
  std::uint16_t* const rows = halves(scratch + round_up(region.rows, kTileRows) * kPanel);
  PairGemm block;
  block.a_stride = padded_stride(shape);
  block.c = scratch;
  block.rows = region.rows;
  for (std::int64_t r = 0; r < region.rows; ++r) {
    std::uint16_t* const row = rows + r * block.a_stride;
    if (a.dtype == Dtype::bf16) {
      std::memcpy(row, a.row(region.row + r), a.row_bytes());
    } else {
      code_.narrow(floats(a.row(region.row + r)), a.columns, row);
    }
    std::fill(row + a.columns, row + padded_depth, 0);
  }

  const std::byte* next = weights + region.column * padded_depth * 2;
  const std::int64_t end = region.column + region.columns;
  for (std::int64_t column = region.column; column < end; column += kPanel) {
    for (std::int64_t k = 0; k < shape.inputs; k += kNativeDepth) {
      block.a = rows + k;
      block.depth = std::min(kNativeDepth, shape.inputs - k);
      block.resume = k > 0;
      block.panel = reinterpret_cast<const std::uint16_t*>(next);
      next += round_up(block.depth, kTileDepth) * kPanel * 2;
      // With few rows the panel is read once, and the processor's own prefetcher does better.
      if (region.rows > Bands::kTallest) block.upcoming = next;
      native_.gemm(block);
    }
    for (std::int64_t r = 0; r < region.rows; ++r) {
      store(code_, block.c + r * kPanel, std::min(kPanel, end - column),
            from_column(out, column).row(region.row + r), out.dtype);
    }
  }
}

std::int64_t NativeGemm::gradient_scratch(std::int64_t rows) {
  return kNativePairs * kPanel +
         round_up(rows, kTileRows) * (kColumns + kPairStride + kNativePairs);
}

void NativeGemm::weight_gradient(Matrix a, Matrix b, Region region, SumTarget out,
                                 float* scratch) const {
  const std::int64_t height = round_up(region.rows, kTileRows);
  float* const panel = scratch;
  float* const sums = panel + kNativePairs * kPanel;  // [panel, row, kPanel]
  float* const left = sums + height * kColumns;       // [row, pair of terms]
  float* const paired = left + height * kPairStride;  // its transpose
  PairGemm block;
  block.a = halves(left);
  block.a_stride = 2 * kPairStride;
  block.panel = halves(panel);
  block.rows = region.rows;
  // Without terms there is still one pass, which writes the zeros.
  for (std::int64_t k = 0; k == 0 || k < a.rows; k += kNativeDepth) {
    block.depth = std::min(kNativeDepth, a.rows - k);
    block.resume = k > 0;
    const std::int64_t pairs = round_up(block.depth, kTileDepth) / 2;
    pair_up(code_, from_column(a.slice(k, block.depth), region.row), region.rows, height, paired);
    code_.transpose(paired, height, pairs, height, left, kPairStride);
    for (std::int64_t column = 0; column < region.columns; column += kPanel) {
      for (std::int64_t j = 0; j < kPanel; j += kRibbon) {
        pair_up(code_, from_column(b.slice(k, block.depth), region.column + column + j),
                std::min(kRibbon, region.columns - column - j), kRibbon, panel + j * pairs);
      }
      block.c = sums + column * height;
      native_.gemm(block);
      if (k + kNativeDepth < a.rows) continue;
      const std::int64_t columns = std::min(kPanel, region.columns - column);
      float* const to = out.first + column;
      if (out.write != Write::add) {
        (out.write == Write::stream ? code_.stream_rows : code_.copy_rows)(
            block.c, kPanel, region.rows, columns, to, out.stride);
      }
      for (std::int64_t r = 0; r < region.rows && out.write == Write::add; ++r)
        code_.add(to + r * out.stride, block.c + r * kPanel, columns, to + r * out.stride);
    }
  }
}

}  // namespace switchyard::kernels::cpu
