#pragma once

// Logs with a line for each token and layer, in JSON Lines or CSV. docs/reference/importing.md has
// the names.

#include "captures/recording.h"

namespace switchyard {

/// Whether a line is a JSON object with a token's experts, or the header of a table of them.
[[nodiscard]] bool opens_route_log(std::string_view line);

/// Its rows wait in a file beside `output`.
[[nodiscard]] Recording read_route_log(const std::filesystem::path& file,
                                       const std::filesystem::path& output);

}  // namespace switchyard
