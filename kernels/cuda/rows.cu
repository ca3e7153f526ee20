// Operations that treat each row, or each element, alone. A warp takes a row.

#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/row.h"

namespace switchyard::kernels::cuda {
namespace {

using std::int64_t;

/// The caller's spans may be longer than the rows of a call.
template <class T>
Span<T> first_of(Span<T> values, int64_t count) {
  return values.part(0, values.empty() ? 0 : static_cast<std::size_t>(count));
}

SWITCHYARD_KERNEL float inverse_rms(Warp warp, Row x, float epsilon) {
  return 1 / std::sqrt(dot(warp, x, x) / static_cast<float>(x.size()) + epsilon);
}

struct Gates {
  Pack value, slope;
};

SWITCHYARD_KERNEL Gates gates_of(Activation f, const Pack& x) {
  Gates gates;
  const auto fill = [&](const auto& gate_of) {
    for (int j = 0; j < kPack; ++j) {
      const Gate own = gate_of(x[j]);
      gates.value[j] = own.value;
      gates.slope[j] = own.slope;
    }
  };
  switch (f) {
    case Activation::relu:
      fill([](float v) { return Gate{v < 0 ? 0 : v, v > 0 ? 1.0F : 0}; });
      break;
    case Activation::geglu: fill([](float v) { return gate<Activation::geglu>(v); }); break;
    case Activation::swiglu: fill([](float v) { return gate<Activation::swiglu>(v); }); break;
  }
  return gates;
}

/// The two halves of a row of an activation's inputs. ReLU's linear half is all ones.
struct Halves {
  Row gated, linear;
  bool has_linear;

  SWITCHYARD_KERNEL Halves(Rows rows, Matrix pre, int64_t row, int64_t n)
      : gated(rows({pre, row, 0, n})),
        linear(rows({pre, row, pre.columns - n, n})),
        has_linear(pre.columns > n) {}

  [[nodiscard]] SWITCHYARD_KERNEL Pack load_linear(int64_t i) const {
    // ReLU loads its only half again, since with a branch the loads would not overlap.
    const Pack loaded = linear.load(i);
    return pack_of([&](int j) { return has_linear ? loaded[j] : 1.0F; });
  }
};

/// Rows whose loads a lane has under way together.
constexpr int kAtOnce = 4;

/// The packs at column i of the first rows of a list. A negative row, or none, gives zeros.
SWITCHYARD_KERNEL void load_listed(Rows rows, const RowSource& from, const std::int32_t* list,
                                   int64_t length, int64_t i, Pack (&packs)[kAtOnce]) {
  Row::Stored stored[kAtOnce];
  for (int r = 0; r < kAtOnce; ++r) {
    const std::int32_t row = r < length ? list[r] : -1;
    if (row >= 0) stored[r] = rows(from[row], 0).fetch(i);
  }
  for (int r = 0; r < kAtOnce; ++r) packs[r] = rows(from.first, 0).widen(stored[r]);
}

void join_elements(const Call& call, Matrix a, Matrix b, Matrix out, bool multiply) {
  const auto body = [=] SWITCHYARD_KERNEL(Warp warp, int64_t s, Rows rows) {
    const Row to = rows(stretch(out, s));
    warp.for_each<kPack>(to.size(), [&](int64_t i) {
      const Pack x = rows(stretch(a, s)).load(i);
      const Pack y = rows(stretch(b, s)).load(i);
      to.store(i, pack_of([&](int j) { return multiply ? x[j] * y[j] : x[j] + y[j]; }));
    });
  };
  launch_on_rows(call, stretches(out), {{a, b, out}}, body);
}

}  // namespace

void convert(const Call& call, Matrix from, Matrix to) {
  launch(call, stretches(to), [=] SWITCHYARD_KERNEL(Warp warp, int64_t s) {
    const Row out = stretch(to, s);
    warp.for_each<kPack>(out.size(), [&](int64_t i) { out.store(i, stretch(from, s).load(i)); });
  });
}

void CudaBackend::add(Matrix a, Matrix b, Matrix out) {
  join_elements(Call(stream_), a, b, out, false);
}

void CudaBackend::multiply_elements(Matrix a, Matrix b, Matrix out) {
  join_elements(Call(stream_), a, b, out, true);
}

void CudaBackend::rms_norm(Matrix x, Norming norm, Matrix out) {
  const auto body = [=] SWITCHYARD_KERNEL(Warp warp, int64_t row, Rows rows) {
    const float r = inverse_rms(warp, rows(x, row), norm.epsilon);
    warp.for_each<kPack>(x.columns, [&](int64_t i) {
      const Pack in = rows(x, row).load(i);
      const Pack g = rows.of_floats(norm.weight, 0).load(i);
      rows(out, row).store(i, pack_of([&](int j) { return in[j] * r * g[j]; }));
    });
  };
  launch_on_rows(Call(stream_), x.rows, {{x, out}, {norm.weight}}, body);
}

void CudaBackend::rms_norm_backward(Matrix x, Norming norm, Matrix grad_out, Matrix grad_x,
                                    Matrix weight_terms) {
  const auto body = [=] SWITCHYARD_KERNEL(Warp warp, int64_t row, Rows rows) {
    const float r = inverse_rms(warp, rows(x, row), norm.epsilon);
    const float along = warp.sum<kPack>(x.columns, [&](int64_t i) {
      const Pack in = rows(x, row).load(i);
      const Pack upstream = rows(grad_out, row).load(i);
      const Pack terms = pack_of([&](int j) { return in[j] * r * upstream[j]; });
      const Pack g = rows.of_floats(norm.weight, 0).load(i);
      rows.of_floats(weight_terms, row).store(i, terms);
      return dot(terms, g);
    });
    const float along_x = along / static_cast<float>(x.columns) * r;
    warp.for_each<kPack>(x.columns, [&](int64_t i) {
      const Pack in = rows(x, row).load(i);
      const Pack upstream = rows(grad_out, row).load(i);
      const Pack g = rows.of_floats(norm.weight, 0).load(i);
      const Pack before = rows(grad_x, row).load(i);
      rows(grad_x, row).store(i, pack_of([&](int j) {
                                return std::fma(r, std::fma(-along_x, in[j], upstream[j] * g[j]),
                                                before[j]);
                              }));
    });
  };
  launch_on_rows(Call(stream_), x.rows, {{x, grad_out, grad_x}, {norm.weight, weight_terms}}, body);
}

void CudaBackend::activate(Activation f, Matrix pre, Span<const float> weight, Matrix hidden) {
  Call call(stream_);
  const float* const weights = call.stage(first_of(weight, pre.rows));
  const auto body = [=] SWITCHYARD_KERNEL(Warp warp, int64_t row, Rows rows) {
    const Halves in(rows, pre, row, hidden.columns);
    const float w = weights == nullptr ? 1 : weights[row];
    warp.for_each<kPack>(hidden.columns, [&](int64_t i) {
      const Pack x = in.gated.load(i);
      const Pack linear = in.load_linear(i);
      const Pack gated = gates_of(f, x).value;
      rows(hidden, row).store(i, pack_of([&](int j) { return gated[j] * linear[j] * w; }));
    });
  };
  launch_on_rows(call, pre.rows, {{pre, hidden}}, body);
}

void CudaBackend::activate_backward(Activation f, Matrix pre, Span<const float> weight,
                                    Matrix grad_hidden, Span<float> grad_weight) {
  Call call(stream_);
  const float* const weights = call.stage(first_of(weight, pre.rows));
  float* const grad_weights = call.result(first_of(grad_weight, pre.rows));
  const auto body = [=] SWITCHYARD_KERNEL(Warp warp, int64_t row, Rows rows) {
    const Halves in(rows, pre, row, grad_hidden.columns);
    const float w = weights == nullptr ? 1 : weights[row];
    const float along = warp.sum<kPack>(grad_hidden.columns, [&](int64_t i) {
      const Pack grad = rows(grad_hidden, row).load(i);
      Pack x = in.gated.load(i);
      Pack linear = in.load_linear(i);
      const Gates g = gates_of(f, x);
      Pack unweighted;
      for (int j = 0; j < kPack; ++j) {
        unweighted[j] = g.value[j] * linear[j];
        x[j] = grad[j] * w * linear[j] * g.slope[j];
        linear[j] = grad[j] * w * g.value[j];
      }
      in.gated.store(i, x);
      if (in.has_linear) in.linear.store(i, linear);
      rows(grad_hidden, row).store(i, pack_of([&](int j) { return unweighted[j] * w; }));
      return dot(grad, unweighted);
    });
    if (grad_weights != nullptr) warp.once([&] { grad_weights[row] = along; });
  };
  launch_on_rows(call, pre.rows, {{pre, grad_hidden}}, body);
  call.fetch();
}

void CudaBackend::gather_rows(RowSource from, Span<const std::int32_t> index, Matrix out) {
  Call call(stream_);
  const std::int32_t* const source = call.stage(first_of(index, out.rows));
  // A token is read once for each of its experts. All rows' first slabs of columns go first, and so
  // on, so that those reads find it in the L2 cache. A warp takes a slab of several rows.
  constexpr int64_t kSlab = int64_t{kLanes} * kPack;
  const int64_t down = divide_up(out.rows, kAtOnce);
  const auto body = [=] SWITCHYARD_KERNEL(Warp warp, int64_t task, Rows rows) {
    const int64_t top = task % down * kAtOnce;
    const int64_t left = task / down * kSlab;
    warp.each([&](int64_t lane) {
      const int64_t i = left + lane * kPack;
      if (i >= out.columns) return;
      Pack packs[kAtOnce];
      load_listed(rows, from, source + top, out.rows - top, i, packs);
      for (int r = 0; r < kAtOnce; ++r) {
        if (top + r < out.rows) rows(out, top + r).store(i, packs[r]);
      }
    });
  };
  launch_on_rows(call, down * divide_up(out.columns, kSlab), {{from.first, from.second, out}},
                 body);
}

void CudaBackend::sum_rows(RowSource from, RowLists lists, Matrix out) {
  Call call(stream_);
  const std::int32_t* const starts = call.stage(lists.starts);
  const std::int32_t* const members = call.stage(lists.rows);
  // An element's terms all go through one lane, in order, so no atomic is needed.
  const auto body = [=] SWITCHYARD_KERNEL(Warp warp, int64_t row, Rows rows) {
    const std::int32_t first = starts[row];
    const std::int32_t end = starts[row + 1];
    warp.for_each<kPack>(out.columns, [&](int64_t i) {
      Pack sum;
      for (std::int32_t at = first; at < end; at += kAtOnce) {
        Pack terms[kAtOnce];
        load_listed(rows, from, members + at, end - at, i, terms);
        for (const Pack& term : terms) sum = pack_of([&](int j) { return sum[j] + term[j]; });
      }
      rows(out, row).store(i, sum);
    });
  };
  launch_on_rows(call, out.rows, {{from.first, from.second, out}}, body);
}

void CudaBackend::scale_rows(Matrix from, Span<const float> factor, Matrix out) {
  Call call(stream_);
  const float* const factors = call.stage(first_of(factor, out.rows));
  launch(call, out.rows, [=] SWITCHYARD_KERNEL(Warp warp, int64_t row) {
    warp.for_each<kPack>(out.columns, [&](int64_t i) {
      const Pack x = Row(from, row).load(i);
      Row(out, row).store(i, pack_of([&](int j) { return x[j] * factors[row]; }));
    });
  });
}

void CudaBackend::dot_rows(Matrix a, Matrix b, Span<float> out) {
  Call call(stream_);
  float* const dots = call.result(first_of(out, a.rows));
  launch(call, a.rows, [=] SWITCHYARD_KERNEL(Warp warp, int64_t row) {
    const float value = dot(warp, {a, row}, {b, row});
    warp.once([&] { dots[row] = value; });
  });
  call.fetch();
}

void CudaBackend::cross_entropy(Matrix logits, Span<const std::int32_t> target, float weight,
                                Span<float> loss) {
  Call call(stream_);
  const std::int32_t* const targets = call.stage(first_of(target, logits.rows));
  float* const losses = call.result(first_of(loss, logits.rows));
  launch(call, logits.rows, [=] SWITCHYARD_KERNEL(Warp warp, int64_t row) {
    float* const x = floats(logits, row);
    const std::int32_t right = targets[row];
    const Softmax softmax(warp, logits.columns, [&](int64_t i) { return x[i]; });
    warp.once([&] { losses[row] = right < 0 ? 0 : softmax.log_total() - x[right]; });
    warp.for_each(logits.columns, [&](int64_t i) {
      x[i] = right < 0 ? 0 : (softmax(x[i]) - (i == right ? 1.0F : 0)) * weight;
    });
  });
  call.fetch();
}

}  // namespace switchyard::kernels::cuda
