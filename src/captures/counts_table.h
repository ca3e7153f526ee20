#pragma once

#include "captures/counts_file.h"

namespace switchyard {

/// From a row a layer, or from rows of layer, expert and count.
[[nodiscard]] Grid table_grid(const std::filesystem::path& file, const GivenFields& given,
                              bool of_slots);

}  // namespace switchyard
