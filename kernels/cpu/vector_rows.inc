// Loops over one row. vector_code.cpp includes this once for each instruction set; the compiler
// vectorises the plain loops, and the reductions are written out.

/// Reductions keep this many partial sums at every vector width, so that the order is the same.
constexpr std::int64_t kPartials = 16;

HWY_INLINE float add_partials(float* partial) {
#pragma GCC unroll 4
  for (int half = kPartials / 2; half > 0; half /= 2) {
    for (int j = 0; j < half; ++j) partial[j] += partial[j + half];
  }
  return partial[0];
}

/// Σ a[i]·b[i·kStep]. Partial j chains the terms with i mod 16 = j; the partials add as a tree.
template <int kStep>
HWY_INLINE float reduce(const float* a, const float* b, std::int64_t n) {
  const Tag tag;
  Vector sums[kPartials / kLanes];
  for (auto& sum : sums) sum = hn::Zero(tag);
  std::int64_t i = 0;
  for (; i + kPartials <= n; i += kPartials) {
    for (std::int64_t v = 0; v < kPartials / kLanes; ++v) {
      const std::int64_t at = i + v * kLanes;
      const Vector factor = kStep == 0 ? hn::Set(tag, *b) : hn::LoadU(tag, b + at);
      sums[v] = fused(hn::LoadU(tag, a + at), factor, sums[v]);
    }
  }
  float partial[kPartials];
  for (std::int64_t v = 0; v < kPartials / kLanes; ++v) {
    hn::StoreU(sums[v], tag, partial + v * kLanes);
  }
  for (int j = 0; i < n; ++i, ++j) partial[j] = std::fma(a[i], b[i * kStep], partial[j]);
  return add_partials(partial);
}

float dot(const float* a, const float* b, std::int64_t n) { return reduce<1>(a, b, n); }

HWY_INLINE float sum(const float* x, std::int64_t n) {
  const float one = 1;
  return reduce<0>(x, &one, n);
}

void widen(const std::uint16_t* from, std::int64_t n, float* to) {
  for (std::int64_t i = 0; i < n; ++i) to[i] = from_bf16(from[i]);
}

void copy_rows(const float* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns,
               float* to, std::int64_t to_stride) {
  for (std::int64_t r = 0; r < rows; ++r, from += from_stride, to += to_stride) {
    // The rows are too short to be worth a call to memcpy.
    std::int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes)
      hn::StoreU(hn::LoadU(Tag(), from + i), Tag(), to + i);
    if (i < columns) std::copy(from + i, from + columns, to + i);
  }
}

void stream_rows(const float* from, std::int64_t from_stride, std::int64_t rows,
                 std::int64_t columns, float* to, std::int64_t to_stride) {
  for (std::int64_t r = 0; r < rows; ++r, from += from_stride, to += to_stride) {
    for (std::int64_t i = 0; i < columns; i += kLanes)
      hn::Stream(hn::LoadU(Tag(), from + i), Tag(), to + i);
  }
}

void to_pairs(Matrix from, std::int64_t columns, float* to, std::int64_t stride) {
  const hn::RebindToUnsigned<Tag> words;
  const hn::Rebind<std::uint16_t, Tag> halves;
  for (std::int64_t r = 0; r < from.rows; r += 2, to += stride) {
    const auto* const low = reinterpret_cast<const std::uint16_t*>(from.row(r));
    const std::uint16_t* const high = low + from.columns;
    const bool whole = r + 1 < from.rows;
    std::int64_t j = 0;
    for (; whole && j + kLanes <= columns; j += kLanes) {
      const auto upper = hn::ShiftLeft<16>(hn::PromoteTo(words, hn::LoadU(halves, high + j)));
      const auto both = hn::Or(hn::PromoteTo(words, hn::LoadU(halves, low + j)), upper);
      hn::StoreU(hn::BitCast(Tag(), both), Tag(), to + j);
    }
    for (; j < columns; ++j) {
      const std::uint32_t both = low[j] | (whole ? std::uint32_t{high[j]} << 16 : 0);
      std::memcpy(to + j, &both, sizeof both);
    }
  }
}

void copy_block(Matrix from, std::int64_t columns, float* to, std::int64_t stride) {
  if (from.dtype == Dtype::fp32) {
    return copy_rows(reinterpret_cast<const float*>(from.data), from.columns, from.rows, columns,
                     to, stride);
  }
  for (std::int64_t r = 0; r < from.rows; ++r) {
    widen(reinterpret_cast<const std::uint16_t*>(from.row(r)), columns, to + r * stride);
  }
}

void transpose(const float* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns,
               float* to, std::int64_t to_stride) {
  std::int64_t r = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> four;
  for (; r + 4 <= rows && columns % 4 == 0; r += 4) {
    for (std::int64_t c = 0; c < columns; c += 4) {
      const auto row = [&](int i)
                           HWY_ATTR { return hn::LoadU(four, from + (r + i) * from_stride + c); };
      const auto low_even = hn::InterleaveLower(four, row(0), row(2));
      const auto low_odd = hn::InterleaveLower(four, row(1), row(3));
      const auto high_even = hn::InterleaveUpper(four, row(0), row(2));
      const auto high_odd = hn::InterleaveUpper(four, row(1), row(3));
      float* const out = to + c * to_stride + r;
      hn::StoreU(hn::InterleaveLower(four, low_even, low_odd), four, out);
      hn::StoreU(hn::InterleaveUpper(four, low_even, low_odd), four, out + to_stride);
      hn::StoreU(hn::InterleaveLower(four, high_even, high_odd), four, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(four, high_even, high_odd), four, out + 3 * to_stride);
    }
  }
#endif
  for (; r < rows; ++r) {
    for (std::int64_t c = 0; c < columns; ++c) to[c * to_stride + r] = from[r * from_stride + c];
  }
}

void narrow(const float* from, std::int64_t n, std::uint16_t* to) {
  for (std::int64_t i = 0; i < n; ++i) to[i] = to_bf16(from[i]);
}

void add(const float* a, const float* b, std::int64_t n, float* out) {
  for (std::int64_t i = 0; i < n; ++i) out[i] = a[i] + b[i];
}

void scale(const float* x, float factor, std::int64_t n, float* out) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < n; ++i) out[i] = x[i] * factor;
}

HWY_INLINE float inverse_rms(const float* x, std::int64_t n, float epsilon) {
  return 1.0F / std::sqrt(dot(x, x, n) / static_cast<float>(n) + epsilon);
}

void rms_norm(const float* x, Norming norm, std::int64_t n, float* out) {
  const auto* const norm_weight = reinterpret_cast<const float*>(norm.weight.data);
  const float r = inverse_rms(x, n, norm.epsilon);
  for (std::int64_t i = 0; i < n; ++i) out[i] = x[i] * r * norm_weight[i];
}

void rms_norm_backward(const float* x, Norming norm, const float* grad_out, std::int64_t n,
                       float* grad_x, float* weight_terms) {
  const auto* const norm_weight = reinterpret_cast<const float*>(norm.weight.data);
  const float r = inverse_rms(x, n, norm.epsilon);
  for (std::int64_t i = 0; i < n; ++i) weight_terms[i] = x[i] * r * grad_out[i];
  const float along_x = dot(weight_terms, norm_weight, n) / static_cast<float>(n) * r;
  for (std::int64_t i = 0; i < n; ++i) {
    grad_x[i] = std::fma(r, std::fma(-along_x, x[i], grad_out[i] * norm_weight[i]), grad_x[i]);
  }
}

/// The highest value. With `kChecked`, NaN if any is not finite.
template <bool kChecked>
HWY_INLINE float highest(const float* x, std::int64_t n) {
  constexpr int kChains = 4;
  const Tag tag;
  const Vector zero = hn::Zero(tag);
  Vector top[kChains];
  Vector zeros[kChains];  // 0·x is 0 unless x is infinite or NaN
  for (int c = 0; c < kChains; ++c) {
    top[c] = hn::Set(tag, x[0]);
    zeros[c] = zero;
  }
  const auto take = [&](int c, const float* at) HWY_ATTR {
    const Vector v = hn::LoadU(tag, at);
    top[c] = hn::Max(top[c], v);
    if (kChecked) zeros[c] = hn::MulAdd(v, zero, zeros[c]);
  };
  std::int64_t i = 0;
  for (; i + kChains * kLanes <= n; i += kChains * kLanes) {
    for (int c = 0; c < kChains; ++c) take(c, x + i + c * kLanes);
  }
  for (; i + kLanes <= n; i += kLanes) take(0, x + i);
  for (int c = 1; c < kChains; ++c) {
    top[0] = hn::Max(top[0], top[c]);
    zeros[0] = hn::Add(zeros[0], zeros[c]);
  }
  float result = hn::GetLane(hn::MaxOfLanes(tag, top[0]));
  bool finite = hn::AllTrue(tag, hn::Eq(zeros[0], zero));
  for (; i < n; ++i) {
    result = std::max(result, x[i]);
    finite = finite && std::isfinite(x[i]);
  }
  return finite || !kChecked ? result : std::numeric_limits<float>::quiet_NaN();
}

float softmax(float* x, std::int64_t n, float factor) {
  const float top = highest<true>(x, n);
  if (std::isnan(top)) return top;
  // The order of `sum`, in the same pass: the additions fill the exponentials' idle ports.
  float partial[kPartials] = {};
  std::int64_t i = 0;
  for (; i + kPartials <= n; i += kPartials) {
#pragma GCC unroll 1  // which keeps it a loop until it is vectorised
    for (int j = 0; j < kPartials; ++j) partial[j] += x[i + j] = exponential(x[i + j] - top);
  }
  for (int j = 0; i + j < n; ++j) partial[j] += x[i + j] = exponential(x[i + j] - top);
  const float total = add_partials(partial);
  scale(x, factor / total, n, x);
  return top + logarithm(total);
}

float element_scores(Score score, float* x, std::int64_t n) {
  const float top = highest<true>(x, n);
  if (std::isnan(top)) return top;
  if (score == Score::sigmoid) {
    for (std::int64_t i = 0; i < n; ++i) x[i] = element_score(Score::sigmoid, x[i], top);
  } else {
    for (std::int64_t i = 0; i < n; ++i) x[i] = element_score(Score::sqrt_softplus, x[i], top);
  }
  return 1.0F / sum(x, n);
}

std::int64_t best(const float* x, std::int64_t n) {
  const Tag tag;
  const float top = highest<false>(x, n);
  std::int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= n; i += kLanes) {
    const auto lane = hn::FindFirstTrue(tag, hn::Eq(hn::LoadU(tag, x + i), hn::Set(tag, top)));
    if (lane >= 0) return i + lane;
  }
  return std::find(x + i, x + n, top) - x;
}

template <Activation f>
HWY_INLINE void activate_gated(const float* pre, float weight, std::int64_t n, float* hidden) {
  for (std::int64_t i = 0; i < n; ++i) hidden[i] = gate<f>(pre[i]).value * pre[n + i] * weight;
}

void activate(Activation f, const float* pre, float weight, std::int64_t n, float* hidden) {
  switch (f) {
    case Activation::geglu: return activate_gated<Activation::geglu>(pre, weight, n, hidden);
    case Activation::swiglu: return activate_gated<Activation::swiglu>(pre, weight, n, hidden);
    case Activation::relu:
      for (std::int64_t i = 0; i < n; ++i) hidden[i] = (pre[i] < 0 ? 0 : pre[i]) * weight;
  }
}

template <Activation f>
HWY_INLINE void gated_backward(float* HWY_RESTRICT pre, float weight, std::int64_t n,
                               const float* HWY_RESTRICT grad, float* HWY_RESTRICT unweighted) {
  float* linear = pre + n;
  for (std::int64_t i = 0; i < n; ++i) {
    const Gate g = gate<f>(pre[i]);
    const float upstream = grad[i] * weight;
    unweighted[i] = g.value * linear[i];
    pre[i] = upstream * linear[i] * g.slope;
    linear[i] = upstream * g.value;
  }
}

float activate_backward(Activation f, float* pre, float weight, std::int64_t n, float* grad_hidden,
                        float* spare) {
  switch (f) {
    case Activation::geglu:
      gated_backward<Activation::geglu>(pre, weight, n, grad_hidden, spare);
      break;
    case Activation::swiglu:
      gated_backward<Activation::swiglu>(pre, weight, n, grad_hidden, spare);
      break;
    case Activation::relu:
      for (std::int64_t i = 0; i < n; ++i) {
        const float x = pre[i];
        const float upstream = grad_hidden[i] * weight;
        spare[i] = x < 0 ? 0 : x;
        pre[i] = x > 0 ? upstream : 0;
      }
  }
  const float grad_weight = dot(grad_hidden, spare, n);
  scale(spare, weight, n, grad_hidden);
  return grad_weight;
}
