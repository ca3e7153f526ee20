#pragma once

// Numbers by layer and expert, or by layer and slot, as a table, JSON or an array.

#include "formats/arrays.h"
#include "store/trace.h"

namespace switchyard {

struct Grid {
  /// What the file itself says that they are.
  enum class Meaning : std::uint8_t { unknown, counts, placement };

  Counts numbers;  ///< not yet checked
  Meaning meaning = Meaning::unknown;
  std::string description = {};
  std::int64_t devices = 0;  ///< of a placement, if it says
  std::vector<std::string> notes = {};
};

/// From a row a layer, from rows of layer, expert and count, or from JSON such as SGLang's. In a
/// table `of_slots`, a first row of 0, 1, 2, … is no header.
[[nodiscard]] Grid read_grid(const std::filesystem::path& file, bool of_slots = false);
/// Refuses numbers that cannot be counts, and notes those that look cut off or mislabelled.
void check_counts(Grid& grid, const std::string& origin);
/// From [layer, expert] or [step, layer, expert].
[[nodiscard]] Grid grid_of(const Array& array);

}  // namespace switchyard
