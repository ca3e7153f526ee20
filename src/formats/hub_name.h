#pragma once

#include <filesystem>

namespace switchyard {

/// Refuses, with the command that downloads it, a path that is not there and that looks like a
/// model's name on Hugging Face: OWNER/NAME, where OWNER is no folder either.
void refuse_hub_name(const std::filesystem::path& path);

}  // namespace switchyard
