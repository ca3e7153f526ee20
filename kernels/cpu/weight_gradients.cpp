// Weight gradients, as sums of outer products. As in gemm.cpp, blocking never
// changes a bit.

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/native_gemm.h"

namespace switchyard::kernels::cpu {
namespace {

constexpr std::int64_t kOuterRows = 258;   // rows of a task: whole bands, and 256 stay in one
constexpr std::int64_t kOuterDepth = 256;  // its terms that are added at a time

/// One region of an weight gradient.
class OuterRegion {
 public:
  static constexpr std::int64_t kSumFloats = kOuterRows * kColumns;
  /// A cache line more than a band needs, so that bands fall into different sets.
  static constexpr std::int64_t kBandFloats = kOuterDepth * Bands::kTallest + 16;
  static constexpr std::int64_t kFactorFloats =
      kOuterDepth * kPanel + divide_up(kOuterRows, Bands::kTallest) * kBandFloats;

  /// The scratch that one leaf takes. The partial sums follow it.
  static std::int64_t leaf_floats(const NativeCode* native) {
    return native != nullptr ? NativeGemm::gradient_scratch(kOuterRows) : kFactorFloats;
  }

  OuterRegion(const VectorCode& code, const NativeCode* native, Matrix a, Matrix b, Region region,
              bool cold, float* scratch)
      : code_(code),
        native_(native),
        a_(a),
        b_(b),
        region_(region),
        cold_(cold),
        scratch_(scratch) {}

  void compute(const WeightGradient& sum, bool stream) const {
    float* const out = floats(sum.out) + region_.row * b_.columns + region_.column;
    const bool aligned =
        b_.columns % kRibbon == 0 && reinterpret_cast<std::uintptr_t>(out) % 64 == 0;
    if (aligned && sum.leaves == 1 && sum.bounds[1] - sum.bounds[0] <= kOuterDepth) {
      // The usual case for an expert: one pass, straight to memory.
      leaf(sum.bounds[0], sum.bounds[1], {out, b_.columns, stream ? Write::stream : Write::store});
      code_.finish_streams();
      return;
    }
    // The stack works as a binary counter: leaf i closes a subtree for each trailing 1 of i.
    std::int64_t height = 0;
    for (std::int64_t i = 0; i < sum.leaves; ++i) {
      // A short leaf joins its left sibling straight from the registers.
      const bool joins = i % 2 == 1 && sum.bounds[i + 1] - sum.bounds[i] <= kOuterDepth;
      leaf(sum.bounds[i], sum.bounds[i + 1],
           {partial(joins ? height - 1 : height++), kColumns, joins ? Write::add : Write::store});
      for (std::int64_t bits = joins ? i / 2 : i; bits % 2 == 1; bits /= 2) merge(--height);
    }
    while (height > 1) merge(--height);
    for (std::int64_t r = 0; r < region_.rows; ++r) {
      std::copy_n(partial(0) + r * kColumns, region_.columns, out + r * b_.columns);
    }
  }

 private:
  [[nodiscard]] float* partial(std::int64_t level) const {
    return scratch_ + leaf_floats(native_) + level * kSumFloats;
  }

  void merge(std::int64_t top) const {
    for (std::int64_t r = 0; r < region_.rows; ++r) {
      float* left = partial(top - 1) + r * kColumns;
      code_.add(left, partial(top) + r * kColumns, region_.columns, left);
    }
  }

  /// What the block after this one gathers. After the last columns come the next rows of the sum,
  /// and after those the next sum's terms.
  [[nodiscard]] std::array<Strip, 2> wanted_after(std::int64_t k, std::int64_t depth,
                                                  std::int64_t column) const {
    if (column + kPanel < b_.columns) return {strip_of(b_, {k, depth, column + kPanel, kPanel})};
    const std::int64_t row = (region_.row + region_.rows) % a_.columns;
    const std::int64_t term = row == 0 ? k + depth : k;
    return {strip_of(b_, {term, depth, 0, kPanel}), strip_of(a_, {term, depth, row, region_.rows})};
  }

  /// Lays the region's columns of `terms` out as [band, term, row], the order they are read in.
  void gather_bands(Matrix terms, float* to) const {
    constexpr std::int64_t kTerms = 16;
    float* const staged = scratch_;  // the panel's place, which is not yet in use
    const Bands bands(region_.rows);
    for (std::int64_t k = 0; k < terms.rows; k += kTerms) {
      const Matrix some = terms.slice(k, std::min(kTerms, terms.rows - k));
      code_.copy_block(some, region_.rows, staged, kOuterRows);
      for (std::int64_t band = 0; band < bands.count(); ++band) {
        const float* const from = staged + bands.first(band);
        float* const into = to + band * kBandFloats + k * Bands::kTallest;
        for (std::int64_t i = 0; i < some.rows; ++i) {
          std::memcpy(into + i * Bands::kTallest, from + i * kOuterRows,
                      Bands::kTallest * sizeof(float));
        }
      }
    }
  }

  void leaf(std::int64_t first, std::int64_t end, SumTarget target) const {
    if (native_ != nullptr) {
      return NativeGemm(code_, *native_)
          .weight_gradient(a_.slice(first, end - first), b_.slice(first, end - first), region_,
                           target, scratch_);
    }
    const auto [out, stride, write] = target;
    float* const panel = scratch_;
    float* const left = scratch_ + kOuterDepth * kPanel;
    BlockGemm block;
    // Gathering a factor pays once it is read often enough, or where its rows are far apart.
    const auto lies_well = [](Matrix m) {
      return m.dtype == Dtype::fp32 && m.columns <= 2 * kPanel;
    };
    block.a_row_stride = 1;
    const bool banded =
        !lies_well(a_) || (region_.columns > kPanel && region_.rows > Bands::kTallest);
    block.a_depth_stride = banded ? Bands::kTallest : a_.columns;
    block.a_band_stride = banded ? kBandFloats : 0;
    block.c_stride = stride;
    block.rows = region_.rows;
    block.stream = write == Write::stream;
    block.add = write == Write::add;
    // A leaf without rows still makes one pass, which writes its zeros.
    for (std::int64_t k = first; k == first || k < end; k += kOuterDepth) {
      block.depth = std::min(kOuterDepth, end - k);
      block.resume = k > first;
      const Matrix rows = from_column(a_.slice(k, block.depth), region_.row);
      block.a = banded ? left : floats(rows.data);
      if (banded) gather_bands(rows, left);
      for (std::int64_t column = 0; column < region_.columns; column += kPanel) {
        block.columns = std::min(kPanel, region_.columns - column);
        block.c = out + column;
        const Matrix right = from_column(b_.slice(k, block.depth), region_.column + column);
        const bool whole_vectors = block.columns % kRibbon == 0;
        // A panel that only a row or two will read is not worth gathering.
        const bool in_place = whole_vectors && ((lies_well(right) && !banded) ||
                                                (region_.rows <= 2 && right.dtype == Dtype::fp32));
        block.panel = in_place ? floats(right.data) : panel;
        block.panel_stride = in_place ? right.columns : kRibbon;
        block.ribbon_stride = in_place ? kRibbon : block.depth * kRibbon;
        if (!in_place) code_.to_ribbons(right, block.columns, panel);
        if (cold_) block.wanted = wanted_after(k, block.depth, region_.column + column);
        code_.gemm(block);
      }
    }
  }

  const VectorCode& code_;
  const NativeCode* native_;  ///< may be null
  Matrix a_, b_;
  Region region_;
  bool cold_;
  float* scratch_;
};

}  // namespace

void CpuBackend::weight_gradients(Matrix a, Matrix b, Span<const WeightGradient> sums) {
  // Threads share a small sum over many rows by its terms, which they have just written: reading
  // another core's lines, and then taking them back, costs more than adding the parts.
  const std::int64_t bytes = a.columns * b.columns * size_of(Dtype::fp32);
  if (sums.size() == 1 && sums[0].leaves > 1 && threads_.count() > 1 &&
      bytes * threads_.count() <= std::min(working_set(), a.rows * b.row_bytes())) {
    return weight_gradient_by_subtrees(a, b, sums[0]);
  }
  weight_gradients_by_regions(a, b, sums, sums.size() > 1);
}

void CpuBackend::weight_gradient_by_subtrees(Matrix a, Matrix b, const WeightGradient& sum) {
  std::int64_t width = 1;
  while (2 * width * threads_.count() <= sum.leaves) width *= 2;
  const std::int64_t count = divide_up(sum.leaves, width);
  const Matrix others = subtree_sums_.shape((count - 1) * a.columns, b.columns, Dtype::fp32);
  subtrees_.resize(count);
  for (std::int64_t i = 0; i < count; ++i) {
    subtrees_[i] = {sum.bounds + i * width, std::min(width, sum.leaves - i * width),
                    i == 0 ? sum.out : others.row((i - 1) * a.columns)};
  }
  weight_gradients_by_regions(a, b, subtrees_, false);
  const auto part = [&](std::int64_t i) { return Matrix{subtrees_[i].out, a.columns, b.columns}; };
  for (std::int64_t apart = 1; apart < count; apart *= 2) {
    for (std::int64_t i = 0; i + apart < count; i += 2 * apart)
      add(part(i), part(i + apart), part(i));
  }
}

void CpuBackend::weight_gradients_by_regions(Matrix a, Matrix b, Span<const WeightGradient> sums,
                                             bool stream) {
  std::int64_t levels = 1;
  for (const WeightGradient& sum : sums) {
    while ((std::int64_t{1} << (levels - 1)) < sum.leaves) ++levels;
  }
  const std::int64_t strips = divide_up(b.columns, kColumns);
  // A small sum is cut finer, so that every thread has a part.
  const std::int64_t wanted = divide_up(
      threads_.count(), strips * std::max<std::int64_t>(1, static_cast<std::int64_t>(sums.size())));
  const std::int64_t height =
      std::clamp<std::int64_t>(divide_up(a.columns, wanted), 12, kOuterRows);
  const std::int64_t regions = divide_up(a.columns, height) * strips;
  const bool cold = outgrow_cache(a, b);
  const NativeCode* const native = is_native(a.dtype) && is_native(b.dtype) ? native_ : nullptr;
  for_each_task(static_cast<std::int64_t>(sums.size()) * regions,
                OuterRegion::leaf_floats(native) + levels * OuterRegion::kSumFloats,
                [&](std::int64_t task, float* scratch) {
                  const Region region = region_of(task % regions / strips, a.columns, height,
                                                  task % strips * kColumns, b.columns);
                  OuterRegion(code_, native, a, b, region, cold, scratch)
                      .compute(sums[task / regions], stream);
                });
}

}  // namespace switchyard::kernels::cpu
