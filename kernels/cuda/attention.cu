// RoPE, and attention that is not fused. That is lists of GEMMs: one for each head of each window.
// Their factors have the queries' dtype, so bf16 uses the tensor cores; the scores and their
// softmax are always float32. The scores of as many heads as fit the working set are held at a
// time, and the backward pass computes them again.

#include <stdexcept>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/fused_attention.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/row.h"
#include "kernels/cuda/sizes.h"

namespace switchyard::kernels::cuda {
namespace {

using std::int64_t;

enum class Side : std::uint8_t { queries, keys };

/// Copies the windows' rows, turning each head's query or key by its place, forward or back.
void turn(Call& call, const Attending& in, Side side, float direction, Matrix from, Matrix to) {
  const bool queries = side == Side::queries;
  const Matrix rope = in.rope;
  const int64_t angles = rope.columns / 2;
  const int64_t turned = queries ? in.query.columns : in.key_value.columns / 2;
  const int64_t width = in.width();
  launch_over(
      call, std::vector(in.windows.begin(), in.windows.end()),
      [&](const Window& w) { return queries ? w.queries : w.keys; },
      [=] SWITCHYARD_KERNEL(Warp warp, const Window& w, int64_t number) {
        const int64_t row = (queries ? w.first_query : w.first_key) + number;
        const int64_t place = queries ? w.place_of(number) : number;
        const Row cosines(rope, place, 0, angles), sines(rope, place, angles, angles);
        const int packs = static_cast<int>(divide_up(angles, kPack));
        warp.for_each(turned / width * packs, [&](int64_t pack) {
          const int64_t head = static_cast<int>(pack) / packs * width;
          const int64_t i = static_cast<int>(pack) % packs * kPack;
          const Pack x = Row(from, row, head, angles).load(i);
          const Pack y = Row(from, row, head + angles, angles).load(i);
          const Pack c = cosines.load(i), s = sines.load(i);
          Row(to, row, head, angles).store(i, pack_of([&](int j) {
                                             return x[j] * c[j] - y[j] * direction * s[j];
                                           }));
          Row(to, row, head + angles, angles).store(i, pack_of([&](int j) {
                                                      return y[j] * c[j] + x[j] * direction * s[j];
                                                    }));
        });
        const auto keep = [&](int64_t first, int64_t count) {
          warp.for_each<kPack>(count, [&](int64_t i) {
            Row(to, row, first, count).store(i, Row(from, row, first, count).load(i));
          });
        };
        for (int64_t head = 0; head < turned && 2 * angles < width; head += width)
          keep(head + 2 * angles, width - 2 * angles);
        keep(turned, from.columns - turned);
      });
}

/// One head of one window, and its matrices of [query, key].
struct Head {
  Window window;
  int64_t column, key_column, width;
  int64_t offset = 0;  ///< of those, in the scratch
  /// Float32. The scores become their softmax, and `gradients` are for the backward pass.
  Matrix scores = {}, gradients = {};
  /// The same as GEMMs read them. In bf16 they are one rounded copy, of each in turn.
  Matrix weight_factor = {}, gradient_factor = {};

  /// Rows are padded to 16 bytes of bf16, so that cuBLAS can take the heads as one list.
  [[nodiscard]] constexpr int64_t stride() const { return round_up(window.keys, 8); }
  [[nodiscard]] constexpr int64_t size() const { return window.queries * stride(); }

  [[nodiscard]] Operand by_pair(Matrix Head::* which) const {
    return {(this->*which).data, stride()};
  }
  [[nodiscard]] Operand queries(Matrix m) const {
    return {m.row(window.first_query) + column * size_of(m.dtype), m.columns};
  }
  [[nodiscard]] Operand keys(Matrix m) const {
    return {m.row(window.first_key) + key_column * size_of(m.dtype), m.columns};
  }
};

/// The values of a matrix of keys and values.
Matrix values_of(Matrix key_value) {
  key_value.data += key_value.row_bytes() / 2;
  return key_value;
}

/// Where a score's bias is in `Attending::bias`.
struct BiasIndex {
  const std::int32_t* buckets;
  int64_t reach, heads;

  BiasIndex(Call& call, const Attending& in)
      : buckets(call.stage(in.buckets)),
        reach(static_cast<int64_t>(in.buckets.size() / 2)),
        heads(in.heads) {}

  [[nodiscard]] constexpr int64_t operator()(const Head& h, int64_t query, int64_t key) const {
    return bucket_at(buckets, reach, key - h.window.place_of(query)) * heads + h.column / h.width;
  }
};

void add_bias(Call& call, const std::vector<Head>& heads, const Attending& in) {
  const BiasIndex index(call, in);
  const Matrix bias = in.bias;
  launch_over(
      call, heads, [](const Head& h) { return h.window.queries; },
      [=] SWITCHYARD_KERNEL(Warp warp, const Head& h, int64_t query) {
        float* const x = floats(h.scores, query);
        warp.for_each(h.window.keys, [&](int64_t i) { x[i] += floats(bias)[index(h, query, i)]; });
      });
}

/// A lane takes a bucket, and adds its scores' gradients in the order of their keys.
void add_bias_backward(Call& call, const std::vector<Head>& heads, const Attending& in,
                       Matrix terms) {
  const BiasIndex index(call, in);
  launch_over(
      call, heads, [](const Head& h) { return h.window.queries; },
      [=] SWITCHYARD_KERNEL(Warp warp, const Head& h, int64_t query) {
        const float* const grad = floats(h.gradients, query);
        warp.for_each(terms.columns / index.heads, [&](int64_t bucket) {
          const int64_t own = bucket * index.heads + h.column / h.width;
          float sum = 0;
          for (int64_t i = 0; i < h.window.keys; ++i)
            sum += index(h, query, i) == own ? grad[i] : 0;
          floats(terms, h.window.first_query + query)[own] += sum;
        });
      });
}

void softmax_rows(Call& call, const std::vector<Head>& heads, const Attending& in) {
  if (in.bias.rows > 0) add_bias(call, heads, in);
  const bool causal = in.causal;
  launch_over(
      call, heads, [](const Head& h) { return h.window.queries; },
      [=] SWITCHYARD_KERNEL(Warp warp, const Head& h, int64_t query) {
        float* const x = floats(h.scores, query);
        const int64_t seen = causal ? h.window.place_of(query) + 1 : h.window.keys;
        const Softmax softmax(warp, seen, [&](int64_t i) { return x[i]; });
        const bool kept = h.gradients.data != nullptr && h.weight_factor.dtype != Dtype::fp32;
        warp.for_each(h.window.keys, [&](int64_t i) {
          const float weight = i < seen ? softmax(x[i]) : 0;
          Row(h.weight_factor, query).set(i, weight);
          if (kept) x[i] = weight;
        });
      });
}

void softmax_rows_backward(Call& call, const std::vector<Head>& heads, const Attending& in) {
  const bool biased = in.bias.rows > 0;
  launch_over(
      call, heads, [](const Head& h) { return h.window.queries; },
      [=] SWITCHYARD_KERNEL(Warp warp, const Head& h, int64_t query) {
        const float* const p = floats(h.scores, query);
        float* const grad = floats(h.gradients, query);
        const float mean = warp.sum(h.window.keys, [&](int64_t i) { return p[i] * grad[i]; });
        warp.for_each(h.window.keys, [&](int64_t i) {
          const float of_score = p[i] * (grad[i] - mean);
          Row(h.gradient_factor, query).set(i, of_score);
          if (biased) grad[i] = of_score;
        });
      });
}

/// The three kinds of GEMM between some heads' matrices of pairs and their rows.
struct HeadGemms {
  Call& call;
  const Blas& blas;
  const std::vector<Head>& heads;

  /// pairs[query, key] = scale · by_query[query] · by_key[key].
  void compare(Matrix by_query, Matrix by_key, Matrix Head::* pairs, float scale = 1) const {
    run({false, true, by_query.dtype, Dtype::fp32, scale}, [&](const Head& h, const Window& w) {
      return Gemm{w.queries,           w.keys,         h.width,
                  h.queries(by_query), h.keys(by_key), h.by_pair(pairs)};
    });
  }
  /// by_query[query] = scale · Σ pairs[query, key]·by_key[key].
  void mix(Matrix Head::* pairs, Matrix by_key, Matrix by_query, float scale = 1) const {
    run({false, false, by_key.dtype, by_query.dtype, scale}, [&](const Head& h, const Window& w) {
      return Gemm{w.queries,        h.width,        w.keys,
                  h.by_pair(pairs), h.keys(by_key), h.queries(by_query)};
    });
  }
  /// by_key[key] = scale · Σ pairs[query, key]·by_query[query].
  void mix_back(Matrix Head::* pairs, Matrix by_query, Matrix by_key, float scale = 1) const {
    run({true, false, by_query.dtype, by_key.dtype, scale}, [&](const Head& h, const Window& w) {
      return Gemm{w.keys,        h.width, w.queries, h.by_pair(pairs), h.queries(by_query),
                  h.keys(by_key)};
    });
  }

  template <class Make>
  void run(const GemmKind& kind, const Make& make) const {
    std::vector<Gemm> all;
    all.reserve(heads.size());
    for (const Head& head : heads) all.push_back(make(head, head.window));
    blas.multiply(call, kind, std::move(all));
  }
};

enum class Pass : std::uint8_t { forward, backward };

/// Queries and keys after RoPE, and for a backward pass room for their gradients. Without RoPE
/// these are the caller's own.
struct Turned {
  Matrix query, key_value, grad_query, grad_key_value;

  Turned(Call& call, const Attending& in, const AttendingGradients& grad, Tensor& of_queries,
         Tensor& of_keys)
      : query(in.query),
        key_value(in.key_value),
        grad_query(grad.query),
        grad_key_value(grad.key_value) {
    if (in.rope.rows == 0) return;
    const auto divide = [](Tensor& room, Matrix& values, Matrix& gradients) {
      const Matrix both = room.shape(values.rows + gradients.rows, values.columns, values.dtype);
      values = both.slice(0, values.rows);
      gradients = both.slice(values.rows, gradients.rows);
    };
    divide(of_queries, query, grad_query);
    divide(of_keys, key_value, grad_key_value);
    turn(call, in, Side::queries, 1, in.query, query);
    turn(call, in, Side::keys, 1, in.key_value, key_value);
  }

  [[nodiscard]] Attending operands(Attending in) const {
    in.query = query;
    in.key_value = key_value;
    in.rope = {};
    return in;
  }
};

/// All heads, in batches whose matrices of pairs take `bytes` or are one head's.
std::vector<std::vector<Head>> batches_of(const Attending& in, Pass pass, int64_t bytes,
                                          Tensor& scratch) {
  const bool rounded = in.query.dtype == Dtype::bf16;
  const int64_t pair_bytes = (pass == Pass::backward ? 8 : 4) + (rounded ? 2 : 0);
  const int64_t width = in.width();
  std::vector<std::vector<Head>> batches;
  int64_t used = 0;
  int64_t most = 0;
  for (const Window& window : in.windows) {
    for (int64_t column = 0; column < in.query.columns; column += width) {
      Head head{window, column, column / width / in.group() * width, width};
      if (batches.empty() || used + head.size() * pair_bytes > bytes) {
        batches.emplace_back();
        used = 0;
      }
      head.offset = std::exchange(used, used + head.size() * pair_bytes);
      most = std::max(most, used);
      batches.back().push_back(head);
    }
  }
  std::byte* const memory = scratch.shape(1, most / size_of(Dtype::fp32), Dtype::fp32).data;
  for (std::vector<Head>& batch : batches) {
    for (Head& h : batch) {
      std::byte* next = memory + h.offset;
      const auto take = [&](Dtype dtype) {
        return Matrix{std::exchange(next, next + h.size() * size_of(dtype)), h.window.queries,
                      h.stride(), dtype};
      };
      h.weight_factor = h.scores = take(Dtype::fp32);
      if (pass == Pass::backward) h.gradient_factor = h.gradients = take(Dtype::fp32);
      if (rounded) h.weight_factor = h.gradient_factor = take(Dtype::bf16);
    }
  }
  return batches;
}

void require_dtype_of_queries(const Attending& in, std::initializer_list<Matrix> others) {
  for (const Matrix& other : others) {
    if (other.dtype != in.query.dtype)
      throw std::invalid_argument("attention on a GPU takes rows of one dtype");
  }
}

/// A simulated GPU has no tensor cores.
bool is_fused([[maybe_unused]] const Attending& in,
              [[maybe_unused]] std::initializer_list<Matrix> all) {
#ifdef __CUDACC__
  return fuses_heads(in.width()) && in.bias.rows == 0 &&
         std::all_of(all.begin(), all.end(), [](Matrix m) { return is_packed(m, Dtype::bf16); });
#else
  return false;
#endif
}

}  // namespace

void CudaBackend::attend(const Attending& in, Matrix out) {
  require_dtype_of_queries(in, {in.key_value, out});
  Call call(stream_);
  const Turned x(call, in, {}, scratch_[0], scratch_[1]);
  if (is_fused(in, {x.query, x.key_value, out})) return attend_fused(call, x.operands(in), out);
  for (const auto& heads : batches_of(in, Pass::forward, working_set(), scratch_[2])) {
    const HeadGemms gemms{call, blas_, heads};
    gemms.compare(x.query, x.key_value, &Head::scores, in.scale);
    softmax_rows(call, heads, in);
    gemms.mix(&Head::weight_factor, values_of(x.key_value), out);
  }
}

void CudaBackend::attend_backward(const Attending& in, Matrix grad_out,
                                  const AttendingGradients& grad) {
  require_dtype_of_queries(in, {in.key_value, grad_out, grad.query, grad.key_value});
  Call call(stream_);
  const Turned x(call, in, grad, scratch_[0], scratch_[1]);
  if (is_fused(in, {x.query, x.key_value, grad_out, x.grad_query, x.grad_key_value})) {
    attend_fused_backward(call, x.operands(in), grad_out, {x.grad_query, x.grad_key_value},
                          scratch_[2]);
  } else {
    for (const auto& heads : batches_of(in, Pass::backward, working_set(), scratch_[2])) {
      const HeadGemms gemms{call, blas_, heads};
      gemms.compare(x.query, x.key_value, &Head::scores, in.scale);
      softmax_rows(call, heads, in);
      gemms.mix_back(&Head::weight_factor, grad_out, values_of(x.grad_key_value));
      gemms.compare(grad_out, values_of(x.key_value), &Head::gradients);
      softmax_rows_backward(call, heads, in);
      if (in.bias.rows > 0) add_bias_backward(call, heads, in, grad.bias_terms);
      gemms.mix(&Head::gradient_factor, x.key_value, x.grad_query, in.scale);
      gemms.mix_back(&Head::gradient_factor, x.query, x.grad_key_value, in.scale);
    }
  }
  if (in.rope.rows == 0) return;
  turn(call, in, Side::queries, -1, x.grad_query, grad.query);
  turn(call, in, Side::keys, -1, x.grad_key_value, grad.key_value);
}

}  // namespace switchyard::kernels::cuda
