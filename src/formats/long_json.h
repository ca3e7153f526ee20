#pragma once

#include "formats/json.h"

namespace switchyard {

/// `parse_json` for text that may have hundreds of megabytes. It can be interrupted, and first
/// refuses a value that would take gigabytes to hold.
[[nodiscard]] nlohmann::json parse_long_json(std::string_view text, std::string_view where,
                                             std::string_view problem);

}  // namespace switchyard
