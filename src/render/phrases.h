#pragma once

// Words and figures that the tables for people share.

#include <string>
#include <vector>

#include "analysis/summary.h"
#include "render/table.h"

namespace switchyard {

inline constexpr const char* kNotModelled = "on the ranks that ran, not on the topology";

// A figure that does not apply is a dash.
[[nodiscard]] std::string percent(double share);
[[nodiscard]] std::string decimal(double value);
inline constexpr const char* kQualityTitle =
    "Quality under this routing, in nats a token; dropless is the model with its own gate and no "
    "drops";
/// As {heading, text}.
[[nodiscard]] std::vector<std::pair<std::string, std::string>> quality_cells(
    const Quality& quality);

[[nodiscard]] std::string nats(double value);
[[nodiscard]] std::string times(double value);
[[nodiscard]] std::string bytes(double value);
[[nodiscard]] std::string seconds(double value);
[[nodiscard]] std::string rate(double bytes_per_second);

/// "1.20 ms to 1.51 ms", or a dash if it has no range.
[[nodiscard]] std::string range_text(const Estimate& estimate, std::string (*format)(double));
/// "1.31× (1.22× to 1.41×)".
[[nodiscard]] std::string with_range(const Estimate& estimate, std::string (*format)(double));
/// For a table of times over the fastest, where `=` marks one that cannot be told from it.
[[nodiscard]] std::string over_fastest(const Estimate& ratio);
inline constexpr const char* kTieLegend =
    "  = cannot be told from the fastest, allowing for the errors that they share\n";

[[nodiscard]] std::string passes_text(const Settings& settings);
[[nodiscard]] std::string steps_text(const Summary& run);
[[nodiscard]] std::string ranks_text(const Summary& run);
[[nodiscard]] std::string steps_timed(const Timing& timing);
[[nodiscard]] std::string slow_rank(const Timing& timing, std::size_t r);
/// What the full model's step is: "a step", "a batch" or "an output token".
[[nodiscard]] const char* step_name(const Settings& settings);
/// Lines that say what was run.
[[nodiscard]] std::vector<Row> setup(const Summary& run);

/// Lines on validation's figures by layer.
[[nodiscard]] std::vector<Row> specialisation_rows(std::span<const double> bits,
                                                   std::span<const double> unused,
                                                   std::size_t domains);

/// Empty if the full model fits a device's memory.
[[nodiscard]] std::string memory_warning(const Settings& settings, const Modelled& modelled);
/// "TP 2, PP 8, DP 16, EP 32".
[[nodiscard]] std::string layout_text(const Settings& settings);
/// "+12.3%": its step over that of the same job forced even.
[[nodiscard]] std::string routing_cost_text(const FullModelStep& full);
[[nodiscard]] std::string recompute_text(const Settings& settings);

[[nodiscard]] std::vector<std::string> notes_of(const Settings& settings,
                                                std::vector<std::string> notes);
[[nodiscard]] std::string note_lines(const std::vector<std::string>& notes);

}  // namespace switchyard
