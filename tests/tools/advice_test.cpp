#include "tools/advice.h"

#include <gtest/gtest.h>

namespace switchyard::testing {
namespace {

TEST(Advice, ARefusedTrialHidesNoOther) {
  constexpr std::size_t kTrials = 7;
  for (unsigned refused = 0; refused < 1U << kTrials; ++refused) {
    for (std::size_t enough = 0; enough <= kTrials; ++enough) {
      const auto suffices = [&](std::size_t i) {
        return (refused >> i & 1) != 0 ? std::nullopt : std::optional(i >= enough);
      };
      std::size_t by_scan = 0;
      while (by_scan < kTrials && suffices(by_scan) != true) ++by_scan;
      ASSERT_EQ(first_sufficient(kTrials, suffices).value_or(kTrials), by_scan)
          << refused << ' ' << enough;
    }
  }
}

}  // namespace
}  // namespace switchyard::testing
