#pragma once

#include <string>

namespace switchyard {

/// Every setting, for a terminal.
[[nodiscard]] std::string settings_list();
/// The same as the manual's page, in Markdown.
[[nodiscard]] std::string settings_page();

}  // namespace switchyard
