#include <cmath>
#include <numeric>

#include "kernels/backends.h"
#include "support/checks.h"

namespace switchyard::testing {
namespace {

using Doubles = std::vector<double>;

struct Heads {
  std::int64_t heads, width;
  bool causal;
  std::vector<kernels::Window> windows;
  std::vector<std::int32_t> buckets = {};  ///< with these, as in T5
};

/// softmax(q·kᵀ/√width)·v, or softmax(q·kᵀ + bias)·v, from its definition.
Doubles attended(const Heads& s, const std::array<Doubles, 3>& inputs) {
  const auto& [query, key_value, bias] = inputs;
  const std::int64_t reach = std::ssize(s.buckets) / 2;
  const std::int64_t d = s.heads * s.width;
  Doubles out(query.size());
  for (const kernels::Window& w : s.windows) {
    for (std::int64_t task = 0; task < w.queries * s.heads; ++task) {
      const std::int64_t i = task / s.heads;
      const std::int64_t column = task % s.heads * s.width;
      const std::int64_t at = (w.first_query + i) * d + column;
      double total = 0;
      const std::int64_t place = w.keys - w.queries + i;
      for (std::int64_t j = 0; j < (s.causal ? place + 1 : w.keys); ++j) {
        const double* key = &key_value[(w.first_key + j) * 2 * d + column];
        const double score = std::inner_product(key, key + s.width, &query[at], 0.0);
        const std::int64_t ahead = std::clamp(j - place, -reach, reach);
        const double weight = std::exp(
            reach == 0 ? score / std::sqrt(s.width)
                       : score + bias[s.buckets[reach + ahead] * s.heads + task % s.heads]);
        total += weight;
        for (std::int64_t c = 0; c < s.width; ++c) out[at + c] += weight * key[d + c];
      }
      for (std::int64_t c = 0; c < s.width; ++c) out[at + c] /= total;
    }
  }
  return out;
}

class AttentionKernel : public OnEveryBackend {
 protected:
  void check(const Heads& s) {
    const std::int64_t d = s.heads * s.width;
    const kernels::Window& last = s.windows.back();
    const std::int64_t queries = last.first_query + last.queries;
    const std::int64_t keys = last.first_key + last.keys;
    const std::int64_t biases = s.buckets.empty() ? 0 : (std::ranges::max(s.buckets) + 1) * s.heads;
    const std::array inputs{draw(queries * d), draw(keys * 2 * d), draw(biases)};
    const Floats upstream = draw(queries * d);
    kernels::Attending in{put(inputs[0], d), put(inputs[1], 2 * d), s.windows, s.heads, s.causal};
    kernels::Tensor bias(*backend);
    kernels::Tensor terms(*backend);
    in.scale = biases > 0 ? 1 : 1 / std::sqrt(static_cast<float>(s.width));
    if (biases > 0) {
      in.buckets = s.buckets;
      in.bias = bias.shape(1, biases, Dtype::fp32);
      backend->upload(inputs[2].data(), in.bias);
      backend->clear(terms.shape(queries, biases, Dtype::fp32));
    }
    const Matrix out = blank(queries, d);
    const kernels::AttendingGradients grad{blank(queries, d), blank(keys, 2 * d), terms.view()};
    backend->attend(in, out);
    backend->attend_backward(in, put(upstream, d), grad);
    std::array gradients{get(grad.query), get(grad.key_value), Floats(biases)};
    for (std::int64_t i = 0; const float term : biases > 0 ? get(terms.view()) : Floats())
      gradients[2][i++ % biases] += term;

    const double tolerance = dtype() == Dtype::bf16 ? 2e-2 : 2e-5;
    std::array<Doubles, 3> exact;
    for (int i = 0; i < 3; ++i) exact[i].assign(inputs[i].begin(), inputs[i].end());
    const Doubles expected = attended(s, exact);
    const Floats found = get(out);
    for (std::size_t i = 0; i < found.size(); ++i)
      ASSERT_NEAR(found[i], expected[i], tolerance) << i;
    for (int which = 0; which < 3; ++which) {
      const Floats& gradient = gradients[which];
      for (std::size_t i = 0; i < gradient.size(); i += gradient.size() / 23 + 1) {
        exact[which][i] += 1e-7;
        const Doubles moved = attended(s, exact);
        exact[which][i] = inputs[which][i];
        double slope = 0;
        for (std::size_t j = 0; j < moved.size(); ++j)
          slope += upstream[j] * (moved[j] - expected[j]) / 1e-7;
        ASSERT_NEAR(gradient[i], slope, tolerance) << which << ' ' << i;
      }
    }
  }
};

TEST_P(AttentionKernel, IsCausalInsideEachWindow) {
  check({2, 5, true, {{0, 1, 0, 1}, {1, 70, 1, 70}, {71, 32, 71, 32}}});
  check({1, 80, true, {{0, 35, 0, 35}}});
}

TEST_P(AttentionKernel, TakesKeysFromOtherRows) {
  check({3, 16, false, {{0, 40, 0, 3}, {40, 2, 3, 50}}});
}

TEST_P(AttentionKernel, AddsABiasByDistance) {
  check({3, 4, false, {{0, 37, 0, 37}, {37, 1, 37, 1}}, {3, 2, 2, 1, 0, 4, 5, 5, 6}});
  check({2, 3, true, {{0, 40, 0, 40}}, {2, 1, 0, 0, 0}});
}

TEST_P(AttentionKernel, GivesFewerQueriesTheLastPlaces) {
  check({2, 3, true, {{0, 1, 0, 50}, {1, 35, 50, 40}}, {3, 2, 1, 0, 0, 0, 0}});
}

TEST_P(AttentionKernel, ALoneQueryWithGroupedKeysEqualsThatRowOfTheWholeSequence) {
  constexpr std::int64_t kHeads = 6;
  constexpr std::int64_t kKeys = 77;
  for (const auto& [width, kv_heads] : {std::pair(5, 2), {16, 6}, {64, 3}, {40, 1}}) {
    const std::int64_t d = kHeads * width;
    const Floats query = draw(kKeys * d);
    const Floats grouped = draw(kKeys * 2 * kv_heads * width);
    Floats repeated;
    for (auto head = grouped.begin(); head != grouped.end(); head += width) {
      for (int i = 0; i < kHeads / kv_heads; ++i)
        repeated.insert(repeated.end(), head, head + width);
    }
    const auto attend = [&](const Floats& queries, const Floats& key_value) {
      const std::vector<kernels::Window> windows = {{0, std::ssize(queries) / d, 0, kKeys}};
      kernels::Attending in{put(queries, d), put(key_value, std::ssize(key_value) / kKeys), windows,
                            kHeads, true};
      in.scale = 0.3F;
      const Matrix out = blank(windows[0].queries, d);
      backend->attend(in, out);
      return get(out);
    };
    const Floats whole = attend(query, repeated);
    EXPECT_TRUE(same_bits(attend(query, grouped), whole)) << width;
    EXPECT_TRUE(same_bits(attend({query.end() - d, query.end()}, grouped),
                          Floats(whole.end() - d, whole.end())))
        << width;
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, AttentionKernel, every_backend());

TEST(Scalar, LogarithmAndSoftplusAgreeWithLibm) {
  for (int i = -300; i <= 300; ++i) {
    const float x = std::pow(1.3F, static_cast<float>(i));
    EXPECT_NEAR(kernels::logarithm(x), std::log(double{x}),
                2e-7 * std::max(1.0, std::abs(std::log(double{x}))));
    const float y = static_cast<float>(i) / 10;
    EXPECT_NEAR(kernels::softplus(y), std::log1p(std::exp(double{y})), 2e-7 * std::max(1.0F, y));
  }
}

}  // namespace
}  // namespace switchyard::testing
