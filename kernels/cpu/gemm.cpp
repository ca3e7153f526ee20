// GEMMs. Blocking never changes a bit: a chain that is cut at a block's end is stored
// in float32 and taken up again.

#include <algorithm>
#include <array>

#include "kernels/cpu/native_gemm.h"

namespace switchyard::kernels::cpu {
namespace {

constexpr std::int64_t kDepth = 256;   // panel rows multiplied at a time
constexpr std::int64_t kRows = 192;    // rows of a GEMM's task
constexpr std::int64_t kThinRows = 8;  // up to so many, a bf16 panel is not worth widening first

/// What the block after the one at (`column`, `k`) is the first to touch. After the last columns, a
/// thread most likely turns to the rows below.
std::array<Strip, 2> wanted_after(Matrix a, Matrix out, Region region, std::int64_t column,
                                  std::int64_t k) {
  const auto [row, rows] = std::pair(region.row, region.rows);
  if (k + kDepth < a.columns) {
    return {column == 0 ? strip_of(a, {row, rows, k + kDepth, kDepth}) : Strip{}};
  }
  if (column + kPanel < out.columns) return {strip_of(out, {row, rows, column + kPanel, kPanel})};
  return {strip_of(a, {row + rows, rows, 0, kDepth}), strip_of(out, {row + rows, rows, 0, kPanel})};
}

/// `cold` where `a` and `out` are too large to be in cache.
void multiply_region(const VectorCode& code, Matrix a, const std::byte* weights, WeightShape shape,
                     Matrix out, Region region, bool cold, float* scratch) {
  float* const sums = scratch;
  float* const widened_panel = sums + kRows * kPanel;
  float* const widened_a = widened_panel + kDepth * kPanel;
  const float* rows = floats(a.row(region.row));
  if (a.dtype != Dtype::fp32) {
    load(code, a.row(region.row), a.dtype, region.rows * a.columns, widened_a);
    rows = widened_a;
  }
  const std::int64_t panel_row_bytes = kPanel * size_of(shape.dtype);
  const std::byte* next = weights + region.column / kPanel * shape.inputs * panel_row_bytes;
  const std::int64_t end = region.column + region.columns;
  const bool thin = shape.dtype == Dtype::bf16 && region.rows <= kThinRows;
  for (std::int64_t column = region.column; column < end; column += kPanel) {
    BlockGemm block;
    block.a_row_stride = a.columns;
    block.rows = region.rows;
    block.columns = std::min(kPanel, end - column);
    const bool in_place =
        out.dtype == Dtype::fp32 && block.columns % (thin ? kPanel : kRibbon) == 0;
    block.c = in_place ? floats(out.row(region.row)) + column : sums;
    block.c_stride = in_place ? out.columns : kPanel;
    for (std::int64_t k = 0; k < shape.inputs; k += kDepth) {
      block.a = rows + k;
      block.depth = std::min(kDepth, shape.inputs - k);
      block.ribbon_stride = block.depth * kRibbon;
      block.resume = k > 0;
      const std::byte* const panel = next;
      block.upcoming_bytes = block.depth * panel_row_bytes;
      next += block.upcoming_bytes;
      block.upcoming = next;
      if (thin) {
        code.thin_gemm(block, reinterpret_cast<const std::uint16_t*>(panel));
        continue;
      }
      block.panel = reinterpret_cast<const float*>(panel);
      if (shape.dtype != Dtype::fp32) {
        load(code, panel, shape.dtype, block.depth * kPanel, widened_panel);
        block.panel = widened_panel;
      }
      if (cold) block.wanted = wanted_after(a, out, region, column, k);
      code.gemm(block);
    }
    for (std::int64_t r = 0; !in_place && r < region.rows; ++r) {
      store(code, sums + r * kPanel, block.columns,
            out.row(region.row + r) + column * size_of(out.dtype), out.dtype);
    }
  }
}

}  // namespace

std::int64_t CpuBackend::packed_bytes(WeightShape shape) const {
  if (is_native(shape.dtype)) return NativeGemm::packed_bytes(shape);
  return divide_up(shape.outputs, kPanel) * kPanel * shape.inputs * size_of(shape.dtype);
}

/// To [panel, block of kDepth inputs, ribbon, input, kRibbon], the order that they are read in.
void CpuBackend::pack(const float* weights, bool transpose, WeightShape shape, std::byte* to) {
  if (is_native(shape.dtype))
    return NativeGemm(code_, *native_).pack(weights, transpose, shape, to);
  std::array<float, kDepth * kRibbon> staged;
  for (std::int64_t panel = 0; panel < shape.outputs; panel += kPanel) {
    for (std::int64_t k = 0; k < shape.inputs; k += kDepth) {
      const std::int64_t depth = std::min(kDepth, shape.inputs - k);
      for (std::int64_t column = panel; column < panel + kPanel; column += kRibbon) {
        float* const ribbon = shape.dtype == Dtype::fp32 ? floats(to) : staged.data();
        gather_ribbon(code_, weights, transpose, shape, {k, depth, column, kRibbon}, ribbon);
        store(code_, ribbon, depth * kRibbon, to, shape.dtype);
        to += depth * kRibbon * size_of(shape.dtype);
      }
    }
  }
}

void CpuBackend::repack(Span<const Packing> packings) {
  threads_.for_each(static_cast<std::int64_t>(packings.size()), [&](std::int64_t i, int) {
    const auto& [weights, dtype, forward, transposed] = packings[i];
    const WeightShape shape{weights.rows, weights.columns, dtype};
    pack(floats(weights.data), false, shape, forward);
    if (transposed != nullptr) pack(floats(weights.data), true, shape.transposed(), transposed);
  });
}

void CpuBackend::multiply(Matrix a, Span<const GemmGroup> gemms, WeightShape shape, Matrix out) {
  if (blocks_before_.capacity() <= gemms.size()) blocks_before_.reserve(2 * gemms.size());
  blocks_before_.resize(gemms.size() + 1);
  // One GEMM alone is cut into equally many blocks for each thread.
  std::int64_t height = kRows;
  if (const std::int64_t threads = threads_.count(); gemms.size() == 1 && gemms[0].rows > kRows) {
    height =
        divide_up(gemms[0].rows, divide_up(divide_up(gemms[0].rows, kRows), threads) * threads);
  }
  for (std::size_t i = 0; i < gemms.size(); ++i) {
    blocks_before_[i + 1] = blocks_before_[i] + divide_up(gemms[i].rows, height);
  }
  const std::int64_t strips = divide_up(shape.outputs, kColumns);
  const std::int64_t widened = a.dtype == Dtype::fp32 ? 0 : kRows * a.columns;
  const bool cold = outgrow_cache(a, out);
  const bool native = is_native(shape.dtype);
  const std::int64_t needed =
      native ? NativeGemm::multiply_scratch(kRows, shape) : (kRows + kDepth) * kPanel + widened;
  for_each_task(blocks_before_.back() * strips, needed, [&](std::int64_t task, float* scratch) {
    const std::int64_t block = task / strips;
    const auto before = std::upper_bound(blocks_before_.begin(), blocks_before_.end(), block) - 1;
    const GemmGroup& gemm = gemms[before - blocks_before_.begin()];
    Region region =
        region_of(block - *before, gemm.rows, height, task % strips * kColumns, shape.outputs);
    region.row += gemm.first;
    if (native)
      return NativeGemm(code_, *native_).multiply(a, gemm.weights, shape, out, region, scratch);
    multiply_region(code_, a, gemm.weights, shape, out, region, cold, scratch);
  });
}

}  // namespace switchyard::kernels::cpu
