#pragma once

// What `validate` prints, and `calibrate` of kernels or a library.

#include "validation/cross_validation.h"

namespace switchyard {

/// One table's rows, by its file's name.
using ValidatedTable = std::pair<std::string, std::vector<Case>>;

[[nodiscard]] std::string describe_validation(std::span<const ValidatedTable> tables);
/// A list for one table; for several, an object with a list for each.
[[nodiscard]] std::string to_json(std::span<const ValidatedTable> tables);

[[nodiscard]] std::string describe_fit(const ConstantsReport& report);
[[nodiscard]] std::string to_json(const ConstantsReport& report);

}  // namespace switchyard
