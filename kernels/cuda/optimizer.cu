// The optimisers. Each kernel takes all matrices at once.

#include <numeric>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/row.h"
#include "kernels/update.h"

namespace switchyard::kernels::cuda {
namespace {

using std::int64_t;

void adamw(Call& call, UpdateRule rule, const std::vector<Update>& updates) {
  launch_over(
      call, updates, [](const Update& u) { return stretches(u.weights); },
      [=] SWITCHYARD_KERNEL(Warp warp, const Update& u, int64_t s) {
        warp.for_each(stretch(u.weights, s).size(), [&](int64_t i) {
          const int64_t at = s * kStretch + i;
          adamw_step(rule, u.keep, floats(u.gradient)[at], floats(u.moments[0])[at],
                     floats(u.moments[1])[at], floats(u.weights)[at]);
        });
      });
}

/// A matrix on its way through Adafactor.
struct Factored {
  Update of;
  float* spare;  ///< the mean of the rows' squares, the rate, then two sums for each row

  [[nodiscard]] constexpr int64_t rows() const { return of.weights.rows; }
  [[nodiscard]] constexpr int64_t columns() const { return of.weights.columns; }
  [[nodiscard]] constexpr float& mean() const { return spare[0]; }
  [[nodiscard]] constexpr float& rate() const { return spare[1]; }
  [[nodiscard]] constexpr float& step_squares(int64_t row) const { return spare[2 + 2 * row]; }
  [[nodiscard]] constexpr float& weight_squares(int64_t row) const { return spare[3 + 2 * row]; }
};

/// One row's step, before its rate. Computing it twice costs less than writing it once.
struct Step {
  Row gradient, column_squares;
  float scale, relative;

  SWITCHYARD_KERNEL Step(const UpdateRule& rule, const Factored& m, int64_t row)
      : gradient(m.of.gradient, row),
        column_squares(m.of.moments[1], 0),
        scale(rule.gradient_scale),
        relative(floats(m.of.moments[0])[row] / m.mean()) {}

  [[nodiscard]] SWITCHYARD_KERNEL Pack load(int64_t i) const {
    const Pack squares = column_squares.load(i);
    const Pack g = gradient.load(i);
    return pack_of([&](int j) { return g[j] * scale / std::sqrt(floored(relative * squares[j])); });
  }
};

int64_t by_row(const Factored& m) { return m.rows(); }
int64_t whole(const Factored& /*unused*/) { return 1; }

/// Blends the gradients' squares into the moments.
void blend_moments(Call& call, UpdateRule rule, const std::vector<Factored>& all) {
  launch_over(call, all, by_row, [=] SWITCHYARD_KERNEL(Warp warp, const Factored& m, int64_t row) {
    const float squares = warp.sum<kPack>(m.columns(), [&](int64_t i) {
      const Pack raw = Row(m.of.gradient, row).load(i);
      const Pack g = pack_of([&](int j) { return raw[j] * rule.gradient_scale; });
      return dot(g, g);
    });
    warp.once([&] { blend_squares(rule, squares, m.columns(), floats(m.of.moments[0])[row]); });
  });
  launch_over(
      call, all, [](const Factored& m) { return divide_up(m.columns(), kLanes); },
      [=] SWITCHYARD_KERNEL(Warp warp, const Factored& m, int64_t part) {
        warp.each([&](int lane) {
          const int64_t column = part * kLanes + lane;
          if (column >= m.columns()) return;
          float squares = 0;
          for (int64_t row = 0; row < m.rows(); ++row) {
            const float g = floats(m.of.gradient, row)[column] * rule.gradient_scale;
            squares = std::fma(g, g, squares);
          }
          blend_squares(rule, squares, m.rows(), floats(m.of.moments[1])[column]);
        });
      });
  launch_over(call, all, whole, [] SWITCHYARD_KERNEL(Warp warp, const Factored& m, int64_t) {
    const float sum = warp.sum(m.rows(), [&](int64_t row) { return floats(m.of.moments[0])[row]; });
    warp.once([&] { m.mean() = floored(sum / static_cast<float>(m.rows())); });
  });
}

void adafactor(Call& call, UpdateRule rule, const std::vector<Factored>& all) {
  blend_moments(call, rule, all);
  launch_over(call, all, by_row, [=] SWITCHYARD_KERNEL(Warp warp, const Factored& m, int64_t row) {
    const Step of_row(rule, m, row);
    const float steps = warp.sum<kPack>(m.columns(), [&](int64_t i) {
      const Pack step = of_row.load(i);
      return dot(step, step);
    });
    const float weights = dot(warp, {m.of.weights, row}, {m.of.weights, row});
    warp.once([&] {
      m.step_squares(row) = steps;
      m.weight_squares(row) = weights;
    });
  });
  launch_over(call, all, whole, [=] SWITCHYARD_KERNEL(Warp warp, const Factored& m, int64_t) {
    const auto steps =
        warp.sum<1, double>(m.rows(), [&](int64_t row) { return m.step_squares(row); });
    const auto weights =
        warp.sum<1, double>(m.rows(), [&](int64_t row) { return m.weight_squares(row); });
    warp.once([&] { m.rate() = adafactor_rate(rule, steps, weights, m.rows() * m.columns()); });
  });
  launch_over(call, all, by_row, [=] SWITCHYARD_KERNEL(Warp warp, const Factored& m, int64_t row) {
    const Row weights(m.of.weights, row);
    const Step of_row(rule, m, row);
    const float rate = m.rate();
    warp.for_each<kPack>(m.columns(), [&](int64_t i) {
      const Row::Stored stored = weights.fetch(i);
      const Pack step = of_row.load(i);
      const Pack w = weights.widen(stored);
      weights.store(i, pack_of([&](int j) { return w[j] * m.of.keep - rate * step[j]; }));
    });
  });
}

struct Squared {
  Matrix values;
  int64_t first_sum;
};

/// Elements whose squares one warp adds up. The host adds the warps' sums.
constexpr int64_t kSquaredAtOnce = 16384;

int64_t sums_of_squares(Matrix m) { return stretches(m, kSquaredAtOnce); }

}  // namespace

void CudaBackend::sum_squares(Span<const Matrix> matrices, Span<double> out) {
  std::vector<Squared> all;
  int64_t count = 0;
  for (const Matrix& m : matrices)
    all.push_back({m, std::exchange(count, count + sums_of_squares(m))});
  std::vector<float> sums(count);
  Call call(stream_);
  float* const there = call.result<float>(sums);
  launch_over(
      call, all, [](const Squared& m) { return sums_of_squares(m.values); },
      [=] SWITCHYARD_KERNEL(Warp warp, const Squared& m, int64_t s) {
        const Row x = stretch(m.values, s, kSquaredAtOnce);
        const float sum = dot(warp, x, x);
        warp.once([&] { there[m.first_sum + s] = sum; });
      });
  call.fetch();
  for (std::size_t i = 0; i < all.size(); ++i) {
    const auto first = sums.begin() + all[i].first_sum;
    out[i] = std::accumulate(first, first + sums_of_squares(matrices[i]), 0.0);
  }
}

void CudaBackend::update(const UpdateRule& rule, Span<const Update> updates) {
  Call call(stream_);
  if (rule.optimizer == Optimizer::adamw)
    return adamw(call, rule, {updates.begin(), updates.end()});
  int64_t size = 0;
  for (const Update& u : updates) size += 2 + 2 * u.weights.rows;
  auto* spare = reinterpret_cast<float*>(scratch_[0].shape(1, size, Dtype::fp32).data);
  std::vector<Factored> all;
  for (const Update& u : updates)
    all.push_back({u, std::exchange(spare, spare + 2 + 2 * u.weights.rows)});
  adafactor(call, rule, all);
}

}  // namespace switchyard::kernels::cuda
