// Attention, in float32, as lists of GEMMs: one for each head of each window. The weights of as
// many heads as fit the working set are held at a time, and the backward pass computes them again.

#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/row.h"

namespace switchyard::kernels::cuda {
namespace {

using std::int64_t;

enum class Side : std::uint8_t { queries, keys };

/// Copies the windows' rows, turning each head's query or key by its place, forward or back.
/// Queries are also scaled.
void turn(Call& call, const Attending& in, Side side, float direction, Matrix from, Matrix to) {
  const bool queries = side == Side::queries;
  const Matrix rope = in.rope;
  const int64_t angles = rope.rows > 0 ? rope.columns / 2 : 0;
  const int64_t turned = queries ? in.query.columns : in.key_value.columns / 2;
  const int64_t width = in.width();
  const float scale = queries ? in.scale : 1;
  launch_over(
      call, std::vector(in.windows.begin(), in.windows.end()),
      [&](const Window& w) { return queries ? w.queries : w.keys; },
      [=] SWITCHYARD_KERNEL(Warp warp, const Window& w, int64_t number) {
        const int64_t row = (queries ? w.first_query : w.first_key) + number;
        const int64_t place = queries ? w.place_of(number) : number;
        const Row x(from, row);
        warp.for_each(x.size(), [&](int64_t i) {
          float value = x[i];
          if (const int64_t j = i % width; i < turned && j < 2 * angles) {
            const float* const cosine = floats(rope, place) + j % angles;
            const float other = j < angles ? -x[i + angles] : x[i - angles];
            value = value * *cosine + other * direction * cosine[angles];
          }
          Row(to, row).set(i, value * scale);
        });
      });
}

/// One head of one window. Its weights are [query, key], and their gradients follow them.
struct Head {
  Window window;
  int64_t column, key_column, width;
  int64_t offset = 0;  ///< of its weights, in the scratch
  float* weights = nullptr;

  /// Rows are padded, so that cuBLAS can take the heads as one list.
  [[nodiscard]] constexpr int64_t stride() const { return round_up(window.keys, 4); }
  [[nodiscard]] constexpr int64_t size() const { return window.queries * stride(); }

  [[nodiscard]] Operand scores(bool gradients) const {
    return {reinterpret_cast<std::byte*>(weights + (gradients ? size() : 0)), stride()};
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
        float* const x = h.weights + query * h.stride();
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
        const float* const grad = h.weights + h.size() + query * h.stride();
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
        float* const x = h.weights + query * h.stride();
        const int64_t seen = causal ? h.window.place_of(query) + 1 : h.window.keys;
        const Softmax softmax(warp, seen, [&](int64_t i) { return x[i]; });
        warp.for_each(h.window.keys, [&](int64_t i) { x[i] = i < seen ? softmax(x[i]) : 0; });
      });
}

void softmax_rows_backward(Call& call, const std::vector<Head>& heads) {
  launch_over(
      call, heads, [](const Head& h) { return h.window.queries; },
      [] SWITCHYARD_KERNEL(Warp warp, const Head& h, int64_t query) {
        float* const p = h.weights + query * h.stride();
        float* const grad = p + h.size();
        const float mean = warp.sum(h.window.keys, [&](int64_t i) { return p[i] * grad[i]; });
        warp.for_each(h.window.keys, [&](int64_t i) { grad[i] = p[i] * (grad[i] - mean); });
      });
}

/// The three kinds of GEMM between some heads' scores and their rows.
struct HeadGemms {
  Call& call;
  const Blas& blas;
  const std::vector<Head>& heads;

  /// scores[query, key] = by_query[query] · by_key[key].
  void compare(Matrix by_query, Matrix by_key, bool gradients) const {
    run({false, true}, [&](const Head& h, const Window& w) {
      return Gemm{w.queries,           w.keys,         h.width,
                  h.queries(by_query), h.keys(by_key), h.scores(gradients)};
    });
  }
  /// by_query[query] = Σ scores[query, key]·by_key[key].
  void mix(bool gradients, Matrix by_key, Matrix by_query) const {
    run({}, [&](const Head& h, const Window& w) {
      return Gemm{w.queries,           h.width,        w.keys,
                  h.scores(gradients), h.keys(by_key), h.queries(by_query)};
    });
  }
  /// by_key[key] = Σ scores[query, key]·by_query[query].
  void mix_back(bool gradients, Matrix by_query, Matrix by_key) const {
    run({true, false}, [&](const Head& h, const Window& w) {
      return Gemm{w.keys,        h.width, w.queries, h.scores(gradients), h.queries(by_query),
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

/// Turned queries and keys, and room for results of the same shapes.
struct Turned {
  Matrix query, key_value, by_query, by_key;

  Turned(Call& call, const Attending& in, Tensor& of_queries, Tensor& of_keys) {
    const Matrix queries = of_queries.shape(2 * in.query.rows, in.query.columns, Dtype::fp32);
    const Matrix keys = of_keys.shape(2 * in.key_value.rows, in.key_value.columns, Dtype::fp32);
    query = queries.slice(0, in.query.rows);
    by_query = queries.slice(in.query.rows, in.query.rows);
    key_value = keys.slice(0, in.key_value.rows);
    by_key = keys.slice(in.key_value.rows, in.key_value.rows);
    turn(call, in, Side::queries, 1, in.query, query);
    turn(call, in, Side::keys, 1, in.key_value, key_value);
  }
};

/// All heads, in batches whose weights and gradients take `bytes` or are one head's.
std::vector<std::vector<Head>> batches_of(const Attending& in, int64_t bytes, Tensor& scratch) {
  const int64_t width = in.width();
  std::vector<std::vector<Head>> batches;
  int64_t used = 0;
  int64_t most = 0;
  for (const Window& window : in.windows) {
    for (int64_t column = 0; column < in.query.columns; column += width) {
      Head head{window, column, column / width / in.group() * width, width};
      if (batches.empty() || (used + 2 * head.size()) * size_of(Dtype::fp32) > bytes) {
        batches.emplace_back();
        used = 0;
      }
      head.offset = std::exchange(used, used + 2 * head.size());
      most = std::max(most, used);
      batches.back().push_back(head);
    }
  }
  auto* const memory = reinterpret_cast<float*>(scratch.shape(1, most, Dtype::fp32).data);
  for (std::vector<Head>& batch : batches) {
    for (Head& head : batch) head.weights = memory + head.offset;
  }
  return batches;
}

}  // namespace

void CudaBackend::attend(const Attending& in, Matrix out) {
  Call call(stream_);
  const Turned x(call, in, scratch_[0], scratch_[1]);
  for (const std::vector<Head>& heads : batches_of(in, working_set(), scratch_[2])) {
    const HeadGemms gemms{call, blas_, heads};
    gemms.compare(x.query, x.key_value, false);
    softmax_rows(call, heads, in);
    gemms.mix(false, values_of(x.key_value), x.by_query);
  }
  convert(call, x.by_query, out);
}

void CudaBackend::attend_backward(const Attending& in, Matrix grad_out,
                                  const AttendingGradients& grad) {
  Call call(stream_);
  const Turned x(call, in, scratch_[0], scratch_[1]);
  const Matrix upstream = as(Dtype::fp32, grad_out, scratch_[3]);
  for (const std::vector<Head>& heads : batches_of(in, working_set(), scratch_[2])) {
    const HeadGemms gemms{call, blas_, heads};
    gemms.compare(x.query, x.key_value, false);
    softmax_rows(call, heads, in);
    gemms.mix_back(false, upstream, values_of(x.by_key));
    gemms.compare(upstream, values_of(x.key_value), true);
    softmax_rows_backward(call, heads);
    if (in.bias.rows > 0) add_bias_backward(call, heads, in, grad.bias_terms);
    gemms.mix(true, x.key_value, x.by_query);
    gemms.mix_back(true, x.query, x.by_key);
  }
  turn(call, in, Side::queries, -1, x.by_query, grad.query);
  turn(call, in, Side::keys, -1, x.by_key, grad.key_value);
}

}  // namespace switchyard::kernels::cuda
