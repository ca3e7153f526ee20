#pragma once

#include <functional>
#include <vector>

#include "support/rig.h"

namespace switchyard::testing {

/// One operation, at sizes that reach the paths which small layers and models do not.
struct KernelCase {
  const char *check, *name;
  std::function<std::vector<float>(const Rig&)> found;
  std::function<std::vector<float>(const Rig& simulated)> expected;
  double tolerance;  ///< of `distance`
};

[[nodiscard]] std::vector<KernelCase> kernel_cases();

}  // namespace switchyard::testing
