#pragma once

#include "checkpoint/saved_model.h"

namespace switchyard {

/// Writes a model as a folder that transformers loads, whole or not at all. Refuses one that
/// transformers would compute otherwise. Returns what it wrote, in words.
std::string export_model(const SavedModel& saved, const std::filesystem::path& folder, bool replace,
                         double shard_bytes);

}  // namespace switchyard
