#pragma once

// Summaries for programs.

#include <span>
#include <string>

#include "analysis/summary.h"

namespace switchyard {

/// A list with an object for each run. A figure that does not apply is null.
[[nodiscard]] std::string to_json(std::span<const Summary> runs);
/// The same figures, a row a run, with the settings under their own keys. Text that a spreadsheet
/// would take for a formula gets a leading apostrophe.
[[nodiscard]] std::string to_csv(std::span<const Summary> runs);

/// For each run, in order: `steps_over_fastest`.
[[nodiscard]] std::string ranking_json(std::span<const Summary> runs);

}  // namespace switchyard
