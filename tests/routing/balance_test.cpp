#include "routing/balance.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/assignments.h"

namespace switchyard::testing {
namespace {

TEST(Balance, IsOneUnderEvenLoadForEveryK) {
  for (int k = 1; k <= 8; ++k) {
    Choices tokens(8);
    for (int i = 0; i < 8 * k; ++i) tokens[i / k].push_back((i / k + i % k) % 8);
    BalanceSums sums(8);
    sums.add_device(choosing(tokens), std::vector(8, 1.0));
    EXPECT_NEAR(sums.local(), 1, 1e-12);
    EXPECT_NEAR(sums.global(), 1, 1e-12);
  }
}

TEST(Balance, DevicesThatSpecialiseAreUnevenOnlyLocally) {
  // Locally f = P = (1, 0), so 2·1. Globally f = (½, ½), so 2·½.
  BalanceSums sums(2);
  sums.add_device(choosing({{0}, {0}, {0}}), std::vector{3.0, 0.0});
  sums.add_device(choosing({{1}, {1}, {1}}), std::vector{0.0, 3.0});
  EXPECT_NEAR(sums.local(), 2, 1e-12);
  EXPECT_NEAR(sums.global(), 1, 1e-12);
}

TEST(Balance, PaddingEntersNoStatistic) {
  // f = (⅔, ⅓) and P = (0.6, 0.4): 2·(0.4 + 0.1333).
  BalanceSums sums(2);
  EXPECT_TRUE(std::isnan(sums.local()));
  Assignments some = choosing({{0}, {1}, {0}, {1}, {1}});
  some.pad(1);
  some.pad(4);
  Assignments none = choosing({{0}});
  none.pad(0);
  sums.add_device(some, std::vector{1.8, 1.2});
  sums.add_device(none, std::vector{0.0, 0.0});
  EXPECT_NEAR(sums.local(), 16.0 / 15, 1e-12);
  EXPECT_NEAR(sums.global(), 16.0 / 15, 1e-12);
}

TEST(Balance, ATokenWithoutAnExpertIsNoPadding) {
  // f = (⅔, ⅓) of three choices, and P = (0.6, 0.4) of five tokens.
  BalanceSums sums(2);
  sums.add_device(choosing({{0}, {-1}, {0}, {1}, {-1}}), std::vector{3.0, 2.0});
  EXPECT_NEAR(sums.local(), 16.0 / 15, 1e-12);
  EXPECT_NEAR(sums.global(), 16.0 / 15, 1e-12);

  sums.clear();
  sums.add_device(choosing({{-1}}), std::vector{0.6, 0.4});
  EXPECT_EQ(sums.local(), 0);
  EXPECT_EQ(sums.global(), 0);
}

}  // namespace
}  // namespace switchyard::testing
