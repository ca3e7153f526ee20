#pragma once

// Logs of which experts each token chose: tables, JSON records, and servers' responses.

#include "captures/fields.h"
#include "captures/recording.h"

namespace switchyard {

/// What the user adds. What is not known is 0.
struct LogHints {
  GivenFields fields = {};
  std::int64_t layers = 0, top_k = 0;  ///< for ids that come with no shape; dense layers count
};

[[nodiscard]] bool is_route_log(const std::filesystem::path& file, const GivenFields& given);

/// Their rows wait in a file beside `output`.
[[nodiscard]] std::vector<Recording> read_route_logs(std::span<const std::string> files,
                                                     const LogHints& hints,
                                                     const std::filesystem::path& output);

}  // namespace switchyard
