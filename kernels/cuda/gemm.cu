// GEMMs. Packed weights are plain rows, [inputs, outputs], which cuBLAS reads either way.

#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/row.h"
#include "kernels/cuda/sizes.h"

namespace switchyard::kernels::cuda {
namespace {

using std::int64_t;

/// `from` is [count, to.rows].
void fill_columns(const Call& call, const float* from, int64_t first, int64_t count, Matrix to) {
  launch(call, to.rows, [=] SWITCHYARD_KERNEL(Warp warp, int64_t row) {
    warp.for_each(count, [&](int64_t i) { Row(to, row).set(first + i, from[i * to.rows + row]); });
  });
}

void round_all(Call& call, const std::vector<Packing>& all) {
  launch_over(
      call, all, [](const Packing& p) { return stretches(p.weights); },
      [] SWITCHYARD_KERNEL(Warp warp, const Packing& p, int64_t s) {
        const Row from = stretch(p.weights, s);
        const Row to = stretch({p.forward, p.weights.rows, p.weights.columns, p.dtype}, s);
        warp.for_each<kPack>(to.size(), [&](int64_t i) { to.store(i, from.load(i)); });
      });
}

/// A GEMM of one row: a weighted sum of b's rows. Their lists are too ragged to align.
void weigh_rows(Call& call, const std::vector<Gemm>& sums) {
  launch_over(
      call, sums, [](const Gemm& p) { return divide_up(p.columns, kLanes); },
      [] SWITCHYARD_KERNEL(Warp warp, const Gemm& p, int64_t part) {
        warp.each([&](int lane) {
          const int64_t column = part * kLanes + lane;
          if (column >= p.columns) return;
          float sum = 0;
          SWITCHYARD_UNROLL(16)
          for (int64_t k = 0; k < p.depth; ++k) {
            sum = std::fma(reinterpret_cast<const float*>(p.a.data)[k],
                           reinterpret_cast<const float*>(p.b.data)[k * p.b.stride + column], sum);
          }
          reinterpret_cast<float*>(p.c.data)[column] = sum;
        });
      });
}

Operand from_row(Matrix m, int64_t row) { return {m.row(row), m.columns}; }

/// Which of a number's bf16 terms stand side by side. Term 0 is the largest.
struct Terms {
  int first, second, third;
};
constexpr Terms kAllTerms{0, 1, 2};

/// Float32 rows as bf16 rows three times as wide.
Matrix split(const Call& call, Matrix from, Terms terms, Tensor& room) {
  const Matrix to = room.shape(from.rows, kBf16Terms * from.columns, Dtype::bf16);
  launch_each(call, from.rows * from.columns / kPack, [=] SWITCHYARD_KERNEL(int64_t pack) {
    const int64_t row = pack * kPack / from.columns;
    const int64_t i = pack * kPack % from.columns;
    Pack rest = Row(from, row).load(i);
    for (int t = 0; t < kBf16Terms; ++t) {
      const Pack term = pack_of([&](int j) { return from_bf16(to_bf16(rest[j])); });
      rest = pack_of([&](int j) { return rest[j] - term[j]; });
      if (t == terms.first) Row(to, row).store(i, term);
      if (t == terms.second) Row(to, row).store(from.columns + i, term);
      if (t == terms.third) Row(to, row).store(2 * from.columns + i, term);
    }
  });
  return to;
}

/// Adds up the products of all three terms, the smallest first.
void join_terms(const Call& call, Matrix products, Matrix to) {
  launch_each(call, to.rows * to.columns / kPack, [=] SWITCHYARD_KERNEL(int64_t pack) {
    const int64_t row = pack * kPack / to.columns;
    const int64_t i = pack * kPack % to.columns;
    const Row from(products, row);
    const Pack large = from.load(i);
    const Pack middle = from.load(to.columns + i);
    const Pack small = from.load(2 * to.columns + i);
    Row(to, row).store(i, pack_of([&](int j) { return small[j] + middle[j] + large[j]; }));
  });
}

/// The GEMMs of a float32 router whose tokens are bf16, on the tensor cores.
struct SplitGemms {
  Call& call;
  const Blas& blas;
  Tensor &first, &second;

  /// out = tokens · wide, or tokensᵀ · wide. No factor is rounded.
  void with_tokens(Matrix tokens, bool transposed, Matrix wide, Matrix out) const {
    const Matrix terms = split(call, wide, kAllTerms, first);
    const Matrix products = second.shape(out.rows, terms.columns, Dtype::fp32);
    blas.multiply(call, {transposed, false, Dtype::bf16, Dtype::fp32},
                  {{out.rows, terms.columns, terms.rows, from_row(tokens, 0), from_row(terms, 0),
                    from_row(products, 0)}});
    join_terms(call, products, out);
  }

  /// tokens = a · bᵀ. The products that are left out are 2⁻⁸ of the result's own rounding.
  void to_tokens(Matrix a, Matrix b, Matrix tokens) const {
    const Matrix left = split(call, a, {0, 0, 1}, first);
    const Matrix right = split(call, b, {0, 1, 0}, second);
    blas.multiply(call, {false, true, Dtype::bf16, Dtype::bf16},
                  {{tokens.rows, tokens.columns, left.columns, from_row(left, 0),
                    from_row(right, 0), from_row(tokens, 0)}});
  }
};

bool can_split(Matrix tokens, Matrix narrow) {
  return tokens.dtype == Dtype::bf16 && narrow.dtype == Dtype::fp32 &&
         splits_weights(tokens.columns, narrow.columns);
}

}  // namespace

std::int64_t CudaBackend::packed_bytes(WeightShape shape) const {
  return round_up(shape.inputs * shape.outputs * size_of(shape.dtype), 256);
}

void CudaBackend::pack(const float* weights, bool transpose, WeightShape shape, std::byte* to) {
  const Matrix packed{to, shape.inputs, shape.outputs, shape.dtype};
  if (!transpose) return upload(weights, packed);
  // In parts, since staging a whole output layer would take a gigabyte.
  const int64_t each = divide_up(1 << 20, shape.inputs);
  for (int64_t first = 0; first < shape.outputs; first += each) {
    const int64_t count = std::min(each, shape.outputs - first);
    Call call(stream_);
    const float* const staged = call.stage<float>(
        {weights + first * shape.inputs, static_cast<std::size_t>(count * shape.inputs)});
    fill_columns(call, staged, first, count, packed);
  }
}

void CudaBackend::repack(Span<const Packing> packings) {
  Call call(stream_);
  round_all(call, {packings.begin(), packings.end()});
}

void CudaBackend::multiply(Matrix a, Span<const GemmGroup> gemms, WeightShape shape, Matrix out) {
  Call call(stream_);
  if (shape.dtype == Dtype::fp32 && gemms.size() == 1 && gemms[0].rows > 0) {
    const SplitGemms by_terms{call, blas_, scratch_[0], scratch_[1]};
    const Matrix from = a.slice(gemms[0].first, gemms[0].rows);
    const Matrix to = out.slice(gemms[0].first, gemms[0].rows);
    auto* const weights = const_cast<std::byte*>(gemms[0].weights);
    if (!shape.stored_transposed && can_split(from, to))
      return by_terms.with_tokens(from, false, {weights, shape.inputs, shape.outputs}, to);
    if (shape.stored_transposed && can_split(to, from))
      return by_terms.to_tokens(from, {weights, shape.outputs, shape.inputs}, to);
  }
  // The weights' element decides the arithmetic: the router's stays float32.
  const Matrix left = as_factor(shape.dtype, a, scratch_[0]);
  const bool rounded_after = shape.dtype == Dtype::fp32 && out.dtype == Dtype::bf16;
  const Matrix result = rounded_after ? scratch_[1].shape(out.rows, out.columns, Dtype::fp32) : out;
  std::vector<Gemm> all;
  for (const GemmGroup& p : gemms) {
    if (p.rows == 0) continue;
    all.push_back({p.rows,
                   shape.outputs,
                   shape.inputs,
                   from_row(left, p.first),
                   {const_cast<std::byte*>(p.weights),
                    shape.stored_transposed ? shape.inputs : shape.outputs},
                   from_row(result, p.first)});
  }
  blas_.multiply(call, {false, shape.stored_transposed, shape.dtype, result.dtype}, std::move(all));
  if (!rounded_after) return;
  for (const GemmGroup& p : gemms)
    convert(call, result.slice(p.first, p.rows), out.slice(p.first, p.rows));
}

void CudaBackend::weight_gradients(Matrix a, Matrix b, Span<const WeightGradient> sums) {
  Call call(stream_);
  if (can_split(a, b)) {
    for (const WeightGradient& sum : sums) {
      const Matrix out{sum.out, a.columns, b.columns, Dtype::fp32};
      const int64_t first = sum.bounds[0];
      if (const int64_t depth = sum.bounds[sum.leaves] - first; depth == 0) {
        clear(out);
      } else {
        SplitGemms{call, blas_, scratch_[0], scratch_[1]}.with_tokens(a.slice(first, depth), true,
                                                                      b.slice(first, depth), out);
      }
    }
    return;
  }
  const Dtype dtype = a.dtype == b.dtype ? a.dtype : Dtype::fp32;
  const Matrix left = as_factor(dtype, a, scratch_[0]);
  const Matrix right = as_factor(dtype, b, scratch_[1]);
  std::vector<Gemm> all;
  for (const WeightGradient& sum : sums) {
    // A sum's leaves are consecutive, and cuBLAS adds them in an order of its own.
    const int64_t first = sum.bounds[0];
    if (const int64_t depth = sum.bounds[sum.leaves] - first; depth == 0) {
      clear({sum.out, a.columns, b.columns, Dtype::fp32});
    } else {
      all.push_back({a.columns,
                     b.columns,
                     depth,
                     from_row(left, first),
                     from_row(right, first),
                     {sum.out, b.columns}});
    }
  }
  if (a.columns == 1 && dtype == Dtype::fp32 && all.size() > 1) return weigh_rows(call, all);
  blas_.multiply(call, {true, false, dtype, Dtype::fp32}, std::move(all));
}

}  // namespace switchyard::kernels::cuda
