#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/ids.h"

namespace switchyard {

/// Rows to or from another rank. Several between the same two ranks are matched in order.
struct Transfer {
  RankId peer{};
  std::byte* data = nullptr;
  std::int64_t rows = 0;
};

/// What ranks need to find each other on a second network. One makes it and tells the others.
using NcclId = std::array<char, 128>;

}  // namespace switchyard
