#pragma once

// Numbers by layer and expert, or by layer and slot, as a table, JSON or an array.

#include "captures/fields.h"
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
  /// By expert, whether the file names it; empty if experts are known only by their places.
  std::vector<bool> listed = {};
  bool omits_idle = false;  ///< so the model may have experts beyond the highest

  /// Whether an expert below the highest is missing altogether, as those above it may then be.
  [[nodiscard]] bool has_gaps() const;
};

/// From a row a layer, from rows or records of layer, expert and count, or from JSON such as
/// SGLang's. In a table `of_slots`, a first row of 0, 1, 2, … is no header.
[[nodiscard]] Grid read_grid(const std::filesystem::path& file, const GivenFields& given = {},
                             bool of_slots = false);
/// From [layer, expert] or [step, layer, expert].
[[nodiscard]] Grid grid_of(const Array& array);
/// Whether [row, layer, last] has the same total in each layer of a row, as counts have and ids
/// have not.
[[nodiscard]] bool adds_up_as_counts(const Array& array);
void check_count_limit(std::int64_t counts, const std::string& where);

/// Makes counts of a grid: refuses numbers that cannot be counts, leaves out empty steps, adds the
/// idle experts that it does not list, and notes what looks cut off or mislabelled. `experts` is 0
/// if the user has not said; `flag` is how they would.
void settle_counts(Grid& grid, std::int64_t experts, std::string_view flag,
                   const std::string& origin);
/// SGLang's recorder saves its whole ring of steps, filled or not. Returns a note, or nothing.
[[nodiscard]] std::string drop_empty_steps(Counts& counts);

}  // namespace switchyard
