#pragma once

#include <filesystem>
#include <string_view>

namespace switchyard {

/// Refuses a file that begins with `start` and is a known kind that is no text, such as a pickle,
/// and says how to convert it.
void refuse_known_binary(const std::filesystem::path& file, std::string_view start);

}  // namespace switchyard
