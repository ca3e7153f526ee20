#pragma once

// Summaries for people.

#include <span>
#include <string>

#include "analysis/summary.h"

namespace switchyard {

/// Everything about one run.
[[nodiscard]] std::string describe_run(const Summary& run);
/// Its answers, its warnings and what its modelled times rest on, on one screen.
[[nodiscard]] std::string brief_run(const Summary& run);
/// The full model, or with a workload the whole job.
[[nodiscard]] std::string describe_job(const Settings& settings, const Modelled& modelled);
/// Its sections on modelled time and on the full model.
[[nodiscard]] std::string describe_modelled(const Summary& run, const Modelled& modelled);
/// A row a run, under the settings in which they differ.
[[nodiscard]] std::string compare_runs(std::span<const Summary> runs);
/// The same in one table, within so many `lines` unless its warnings need more.
[[nodiscard]] std::string brief_runs(std::span<const Summary> runs, std::int64_t lines);

}  // namespace switchyard
