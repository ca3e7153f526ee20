#pragma once

#include <filesystem>
#include <vector>

#include "formats/file_notes.h"
#include "network/even_pattern.h"

namespace switchyard {

/// The even all-to-alls of a log of nccl-tests or of OSU's benchmark, or of a CSV file with the
/// columns `ranks`, `bytes_per_rank` and `time_us`. Rows of size 0 are skipped. `ranks` is for
/// OSU's output, which does not count them; it may be 0.
[[nodiscard]] std::vector<Measurement> read_measurements(const std::filesystem::path& file,
                                                         std::int32_t ranks, FileNotes& notes);

}  // namespace switchyard
