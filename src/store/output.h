#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "store/staged.h"

namespace switchyard {

/// Refuses an output that is an input, that exists (unless it may be replaced), that cannot be
/// written, or for whose `bytes` there is no room. `to_shrink` says what would make it smaller. It
/// first clears the folder of what killed commands had staged there.
void check_output(const std::filesystem::path& path, bool replace, double bytes = 0,
                  std::string_view to_shrink = {});

[[noreturn]] void refuse_existing(const std::filesystem::path& path);

/// Writes a text file in one step.
void write_text(const std::filesystem::path& path, std::string_view text, bool replace);

}  // namespace switchyard
