#pragma once

// What tells several runs apart, and what they share.

#include <algorithm>
#include <span>

#include "analysis/summary.h"
#include "render/table.h"

namespace switchyard {

using Runs = std::span<const Summary>;

/// Begins the heading of a setting that a run's checkpoint was trained with.
inline constexpr std::string_view kTrainedPrefix = "trained.";

/// Whether the runs differ in what `get` returns.
template <class Get>
bool differ(Runs runs, const Get& get) {
  return std::ranges::any_of(runs,
                             [&](const Summary& run) { return get(run) != get(runs.front()); });
}

/// The columns that tell the runs apart, with a header row. A setting that only follows from the
/// others, such as the default EP size, is left to the JSON. Checkpoints go by the settings of
/// their training, where those tell them apart.
[[nodiscard]] std::vector<Row> labels_of(Runs runs);

/// The lines on what was run that hold for all.
[[nodiscard]] std::vector<Row> common_setup(Runs runs);

/// Each note once, saying how many runs it holds for unless it is all of them.
[[nodiscard]] std::vector<std::string> joint_notes(Runs runs);

}  // namespace switchyard
