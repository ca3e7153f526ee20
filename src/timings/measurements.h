#pragma once

#include <filesystem>
#include <vector>

#include "network/calibration.h"

namespace switchyard {

/// The even all-to-alls of an nccl-tests log, or of a CSV file with the columns `ranks`,
/// `bytes_per_rank` and `time_us`. Rows of size 0 are skipped.
[[nodiscard]] std::vector<Measurement> read_measurements(const std::filesystem::path& file);

// Those are its two readers. Each finds nothing in the other's files.
[[nodiscard]] std::vector<Measurement> read_measurement_table(const std::filesystem::path& file);
[[nodiscard]] std::vector<Measurement> read_nccl_log(const std::filesystem::path& file);

}  // namespace switchyard
