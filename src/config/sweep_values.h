#pragma once

// The values of a sweep's axis, from what a user types.

#include <string>
#include <string_view>
#include <vector>

#include "core/toml.h"

namespace switchyard {

/// Splits at the commas that are not inside brackets or quotes. Among `paths`, a comma may also
/// belong to a name, as it does in those of a sweep's own files.
[[nodiscard]] std::vector<std::string> split_values(std::string_view text, bool paths);

/// Where the key takes a model, puts each folder's checkpoints in its place, in the order of their
/// names. A Hugging Face folder is one model, and stays.
[[nodiscard]] std::vector<Node> with_folders_listed(std::vector<Node> values);

/// Refuses such a folder as a single value.
void refuse_folder_of_checkpoints(const Node& value);

}  // namespace switchyard
