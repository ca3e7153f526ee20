#pragma once

#include <string>
#include <string_view>

namespace switchyard {

/// Line ends and padding are passed over. `what` begins a message.
[[nodiscard]] std::string from_base64(std::string_view text, const std::string& what);

}  // namespace switchyard
