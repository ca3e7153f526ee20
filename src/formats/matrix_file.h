#pragma once

#include <filesystem>
#include <vector>

#include "network/flows.h"

namespace switchyard {

/// A square table of bytes, a row for each source.
struct ByteMatrix {
  std::int32_t devices = 0;
  std::vector<Flow> flows;  ///< the entries that are not 0, row by row
};

/// If `devices` is positive, takes only the first so many rows and columns, as nccl-tests does.
[[nodiscard]] ByteMatrix read_matrix(const std::filesystem::path& file, std::int32_t devices = 0);

}  // namespace switchyard
