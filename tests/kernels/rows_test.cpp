#include <gmock/gmock.h>

#include <numbers>
#include <numeric>

#include "kernels/backends.h"
#include "support/checks.h"

namespace switchyard::testing {
namespace {

using kernels::Activation;
using kernels::Score;
using ::testing::ElementsAre;

class Rows : public OnEveryBackend {
 protected:
  /// bf16 keeps 8 bits.
  static double tolerance() { return dtype() == Dtype::bf16 ? 0x1p-8 : 2e-6; }

  std::vector<std::int32_t> best(const Floats& logits, const kernels::Selection& selection) {
    std::vector<std::int32_t> experts(selection.count);
    scores.resize(selection.count);
    backend->choose(put(logits, std::ssize(logits), Dtype::fp32), selection, {},
                    {experts.data(), scores.data(), &inverse_total});
    return experts;
  }

  Floats scores;
  float inverse_total = 0;
};

TEST_P(Rows, RmsNormFollowsItsDefinition) {
  for (const std::int64_t width : {1, 15, 16, 100, 523}) {
    const Floats x = draw(width);
    const Floats norm_weight = draw(width);
    double squares = 0;
    for (const double value : x) squares += value * value;
    std::vector<double> expected(width);
    for (std::int64_t i = 0; i < width; ++i) {
      expected[i] = norm_weight[i] * x[i] / std::sqrt(squares / static_cast<double>(width) + 0.25);
    }
    const Matrix out = blank(1, width);
    backend->rms_norm(put(x, width), {put(norm_weight, width, Dtype::fp32), 0.25F}, out);
    EXPECT_TRUE(all_near(get(out), expected, tolerance()));
  }
}

TEST_P(Rows, ActivationsFollowTheirDefinitions) {
  constexpr std::int64_t kWidth = 37;
  Floats pre = draw(2 * kWidth);
  pre[0] = -200;
  pre[1] = 200;
  for (const Activation f : {Activation::geglu, Activation::swiglu}) {
    std::vector<double> expected(kWidth);
    for (std::int64_t i = 0; i < kWidth; ++i) {
      const double x = pre[i];
      const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
      const double gate =
          f == Activation::geglu ? x / 2 * (1 + std::tanh(inner)) : x / (1 + std::exp(-x));
      expected[i] = 0.5 * gate * pre[kWidth + i];
    }
    const Matrix hidden = blank(1, kWidth);
    backend->activate(f, put(pre, 2 * kWidth), Floats{0.5F}, hidden);
    EXPECT_TRUE(all_near(get(hidden), expected, tolerance()));
  }
}

TEST_P(Rows, TiesGoToTheLowestExpert) {
  Floats logits(70, 0);
  logits[69] = logits[33] = logits[17] = std::log(2.0F);
  EXPECT_THAT(best(logits, {Score::softmax, 5}), ElementsAre(17, 33, 69, 0, 1));
  // Three terms of 2 and 67 of 1 sum to 73.
  EXPECT_TRUE(all_near(scores, Floats{2.F / 73, 2.F / 73, 2.F / 73, 1.F / 73, 1.F / 73}, 1e-8));
}

TEST_P(Rows, ScoresThatRoundAlikeAreRankedByTheirLogits) {
  for (const Score score : {Score::softmax, Score::sigmoid, Score::sqrt_softplus}) {
    EXPECT_THAT(best({-130, -100, -300, -90, -110, -200}, {score, 4}), ElementsAre(3, 1, 4, 0));
    EXPECT_THAT(best({-130, -100, 5, -90, -110, -200}, {score, 3}), ElementsAre(2, 3, 1));
    EXPECT_THAT(best({20, 40, 0, 150, 30, 1}, {score, 5}), ElementsAre(3, 1, 4, 0, 5));
  }
  // In units of e⁻¹⁰⁰, the second group has 2·e⁻⁰·¹ = 1.81 and the first 1 + e⁻⁹.
  EXPECT_THAT(best({-100, -109, -109, -105, -100.1F, -100.1F}, {Score::sigmoid, 2, 2, 1}),
              ElementsAre(4, 5));
}

TEST_P(Rows, SqrtSoftplusKeepsItsPrecisionInBothTails) {
  const Floats logits{100, 3, 0, -3, -12, -17, -40};
  best(logits, {Score::sqrt_softplus, 7});
  Floats ratios;
  for (std::size_t i = 0; i < logits.size(); ++i)
    ratios.push_back(scores[i] /
                     static_cast<float>(std::sqrt(std::log1p(std::exp(1.0 * logits[i])))));
  EXPECT_TRUE(all_near(ratios, Floats(7, 1), 1e-6));
}

TEST_P(Rows, AGroupIsScoredByItsTwoBest) {
  // σ(9) + σ(−9) = 1 loses to σ(1) + σ(2) = 1.61, although the best expert is in the first group.
  EXPECT_THAT(best({9, -9, -9, 1, -9, 2}, {Score::sigmoid, 2, 2, 1}), ElementsAre(5, 3));
}

TEST_P(Rows, ALogitThatIsNotFiniteIsReportedWhereverItIs) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (int at = 0; at < 35; ++at) {
      Floats logits(35, 1);
      logits[at] = bad;
      best(logits, {});
      EXPECT_TRUE(std::isnan(inverse_total)) << bad << " at " << at;
    }
  }
}

TEST_P(Rows, GatherCopiesAndSumAddsBack) {
  const Matrix from = put({1, 2, 10, 20, 40, 80}, 2);
  const Matrix out = blank(3, 2);
  backend->gather_rows(from, std::vector{2, -1, 0}, out);
  EXPECT_THAT(get(out), ElementsAre(40, 80, 0, 0, 1, 2));
  backend->sum_rows(from, {std::vector{0, 2, 2, 3}, std::vector{0, 2, 1}}, out);
  EXPECT_THAT(get(out), ElementsAre(41, 82, 0, 0, 10, 20));
}

TEST_P(Rows, EveryElementIsReachedAtAnySizeAndAlignment) {
  // On both sides of a pack, a warp's turn, a block's rows and a staged part.
  for (const auto& [rows, width] :
       {std::pair(0, 3), {1, 1}, {7, 8}, {9, 255}, {17, 264}, {3, 2049}, {1031, 2051}}) {
    const Floats x = draw((rows + 1) * width);
    const Floats factor = draw(rows);
    std::vector<std::int32_t> reversed(rows);
    Floats expected;
    for (int r = 0; r < rows; ++r) {
      reversed[r] = rows - r;
      for (int c = 0; c < width; ++c)
        expected.push_back(
            stored(stored(x[reversed[r] * width + c] * factor[r]) + x[(r + 1) * width + c]));
    }
    const Matrix from = put(x, width);
    const Matrix all = put(Floats((rows + 2) * width, 7), width);
    const Matrix out = all.slice(1, rows);
    backend->gather_rows(from, reversed, out);
    backend->scale_rows(out, factor, out);
    backend->add(out, from.slice(1, rows), out);
    expected.insert(expected.begin(), width, 7);
    expected.insert(expected.end(), width, 7);
    EXPECT_TRUE(same_bits(get(all), expected)) << rows << " x " << width;
  }
}

TEST_P(Rows, TheChosenAreTheFirstOfASort) {
  for (const int experts : {1, 31, 33, 200}) {
    const Floats logits = draw(experts);
    std::vector<std::int32_t> sorted(experts);
    std::iota(sorted.begin(), sorted.end(), 0);
    std::ranges::stable_sort(sorted, std::greater(), [&](int e) { return logits[e]; });
    EXPECT_EQ(best(logits, {Score::softmax, experts}), sorted);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Rows, every_backend());

TEST(Scalar, ExponentialIsGoodToTwoUnitsInTheLastPlace) {
  for (int i = -7900; i < 7900; ++i) {
    const float x = static_cast<float>(i) * 0.01013F * 0.98F;
    ASSERT_NEAR(kernels::exponential(x) / std::exp(double{x}), 1, 0x1p-22) << x;
  }
}

TEST(Scalar, Bf16RoundsTiesToEvenAndKeepsNaN) {
  const auto rounded = [](float x) { return kernels::from_bf16(kernels::to_bf16(x)); };
  // From 256 to 512, bf16 holds the even numbers.
  EXPECT_EQ(rounded(257), 256);
  EXPECT_EQ(rounded(259), 260);
  EXPECT_EQ(rounded(257.01F), 258);
  EXPECT_TRUE(std::isnan(rounded(kernels::bits_as<float>(0x7F800001U))));
}

TEST(Threads, RunEachTaskOnceAndRethrowTheLowestFailure) {
  const kernels::Threads threads(3);
  std::vector<int> runs(1000);
  threads.for_each(1000, [&](std::int64_t task, int /*worker*/) { ++runs[task]; });
  EXPECT_THAT(runs, ::testing::Each(1));
  for (int repeat = 0; repeat < 50; ++repeat) {
    EXPECT_EQ(error_of([&] {
                threads.for_each(1000, [](std::int64_t task, int /*worker*/) {
                  if (task % 100 == 37 && task > 200) fail("{}", task);
                });
              }),
              "237");
  }
}

}  // namespace
}  // namespace switchyard::testing
