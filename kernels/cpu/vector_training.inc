// Loops over whole matrices, for attention and the optimisers. vector_code.cpp includes this once
// for each instruction set. A lane is a column, so the sums down a column have one order.

HWY_INLINE float* values(Matrix matrix) { return reinterpret_cast<float*>(matrix.data); }

template <class AnyTag>
HWY_INLINE void rotate_with(AnyTag tag, float* rows, std::int64_t stride, Matrix angles,
                            float direction) {
  const std::int64_t n = angles.columns / 2;
  for (std::int64_t r = 0; r < angles.rows; ++r, rows += stride) {
    const float* const table = values(angles) + 2 * n * r;
    for (std::int64_t j = 0; j < n; j += static_cast<std::int64_t>(hn::Lanes(tag))) {
      const auto a = hn::LoadU(tag, rows + j);
      const auto b = hn::LoadU(tag, rows + n + j);
      const auto cosine = hn::LoadU(tag, table + j);
      const auto sine = hn::Mul(hn::Set(tag, direction), hn::LoadU(tag, table + n + j));
      hn::StoreU(hn::Sub(hn::Mul(a, cosine), hn::Mul(b, sine)), tag, rows + j);
      hn::StoreU(hn::Add(hn::Mul(a, sine), hn::Mul(b, cosine)), tag, rows + n + j);
    }
  }
}

void rotate(float* rows, std::int64_t stride, Matrix angles, float direction) {
  if (angles.columns % 16 == 0)
    return rotate_with(hn::CappedTag<float, 8>(), rows, stride, angles, direction);
  rotate_with(hn::CappedTag<float, 1>(), rows, stride, angles, direction);
}

void softmax_columns(float* HWY_RESTRICT x, std::int64_t keys, std::int64_t diagonal) {
  float top[kQueries];
  float total[kQueries] = {};
  std::copy_n(x, kQueries, top);
  for (std::int64_t k = diagonal + 1; k < keys; ++k) {
    const auto hidden = static_cast<int>(k - diagonal);
    float* const row = x + k * kQueries;
#pragma GCC unroll 1
    for (int c = 0; c < kQueries; ++c) row[c] = c < hidden ? kMasked : row[c];
  }
  for (std::int64_t at = 0; at < keys * kQueries; at += kQueries) {
#pragma GCC unroll 1
    for (int c = 0; c < kQueries; ++c) top[c] = x[at + c] > top[c] ? x[at + c] : top[c];
  }
  for (std::int64_t at = 0; at < keys * kQueries; at += kQueries) {
    for (int c = 0; c < kQueries; ++c) {
      x[at + c] = exponential(x[at + c] - top[c]);
      total[c] += x[at + c];
    }
  }
  for (float& value : total) value = 1.0F / value;
  for (std::int64_t at = 0; at < keys * kQueries; at += kQueries) {
    for (int c = 0; c < kQueries; ++c) x[at + c] *= total[c];
  }
}

void softmax_row(float* x, std::int64_t keys) {
  const float top = highest<false>(x, keys);
  for (std::int64_t k = 0; k < keys; ++k) x[k] = exponential(x[k] - top);
  float total = 0;
  for (std::int64_t k = 0; k < keys; ++k) total += x[k];
  scale(x, 1.0F / total, keys, x);
}

void softmax_columns_backward(const float* HWY_RESTRICT softmax, std::int64_t keys,
                              float* HWY_RESTRICT grad) {
  float mean[kQueries] = {};
  for (std::int64_t at = 0; at < keys * kQueries; at += kQueries) {
    for (int c = 0; c < kQueries; ++c) mean[c] = std::fma(softmax[at + c], grad[at + c], mean[c]);
  }
  for (std::int64_t at = 0; at < keys * kQueries; at += kQueries) {
    for (int c = 0; c < kQueries; ++c) grad[at + c] = softmax[at + c] * (grad[at + c] - mean[c]);
  }
}

void adamw(const UpdateRule& rule, const Update& update) {
  const UpdateRule r = rule;
  const float keep = update.keep;
  float* HWY_RESTRICT const weight = values(update.weights);
  const float* HWY_RESTRICT const gradient = values(update.gradient);
  float* HWY_RESTRICT const mean = values(update.moments[0]);
  float* HWY_RESTRICT const square = values(update.moments[1]);
  const std::int64_t size = update.weights.rows * update.weights.columns;
  for (std::int64_t i = 0; i < size; ++i)
    adamw_step(r, keep, gradient[i], mean[i], square[i], weight[i]);
}

void adafactor(const UpdateRule& rule, const Update& update, float* HWY_RESTRICT spare) {
  const std::int64_t rows = update.weights.rows;
  const std::int64_t columns = update.weights.columns;
  float* const of_row = values(update.moments[0]);
  float* const of_column = values(update.moments[1]);
  std::fill_n(spare, columns, 0.0F);
  for (std::int64_t r = 0; r < rows; ++r) {
    float* const g = values(update.gradient) + r * columns;
    scale(g, rule.gradient_scale, columns, g);
    blend_squares(rule, dot(g, g, columns), columns, of_row[r]);
    for (std::int64_t c = 0; c < columns; ++c) spare[c] = std::fma(g[c], g[c], spare[c]);
  }
  for (std::int64_t c = 0; c < columns; ++c) blend_squares(rule, spare[c], rows, of_column[c]);

  const float mean = floored(sum(of_row, rows) / static_cast<float>(rows));
  double step_squares = 0;
  double weight_squares = 0;
  for (std::int64_t r = 0; r < rows; ++r) {
    float* const g = values(update.gradient) + r * columns;
    const float* const w = values(update.weights) + r * columns;
    const float relative = of_row[r] / mean;
    for (std::int64_t c = 0; c < columns; ++c) g[c] /= std::sqrt(floored(relative * of_column[c]));
    step_squares += dot(g, g, columns);
    weight_squares += dot(w, w, columns);
  }

  const float rate = adafactor_rate(rule, step_squares, weight_squares, rows * columns);
  const float keep = update.keep;
  float* HWY_RESTRICT const weight = values(update.weights);
  const float* HWY_RESTRICT const step = values(update.gradient);
  for (std::int64_t i = 0; i < rows * columns; ++i) weight[i] = weight[i] * keep - rate * step[i];
}
