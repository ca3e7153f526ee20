#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "core/error.h"

namespace switchyard::testing {

/// Whether every value is within tolerance · max(1, |expected|). A NaN is not.
template <class Found, class Expected>
::testing::AssertionResult all_near(const Found& found, const Expected& expected,
                                    double tolerance) {
  if (found.size() != expected.size() || found.empty()) {
    return ::testing::AssertionFailure() << found.size() << " values for " << expected.size();
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    const double wanted = expected[i];
    if (!(std::abs(found[i] - wanted) <= tolerance * std::max(1.0, std::abs(wanted)))) {
      return ::testing::AssertionFailure() << "[" << i << "] is " << found[i] << ", not " << wanted;
    }
  }
  return ::testing::AssertionSuccess();
}

/// Whether both are bitwise identical, and no NaN.
inline ::testing::AssertionResult same_bits(const std::vector<float>& found,
                                            const std::vector<float>& expected) {
  auto equal = all_near(found, expected, 0);
  if (equal && std::memcmp(static_cast<const void*>(found.data()), expected.data(),
                           found.size() * sizeof(float)) != 0) {
    return ::testing::AssertionFailure() << "a zero has the other sign";
  }
  return equal;
}

/// The message of the `Error` that `work` throws.
template <class Work>
std::string error_of(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace switchyard::testing
