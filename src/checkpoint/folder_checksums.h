#pragma once

// The checksums of an exported model's weights and tokenizer. Its config is for editing.

#include <filesystem>

namespace switchyard {

/// A line for each file: its name, the hash of its safetensors header, and the hash of all of it.
inline constexpr const char* kFolderChecksums = "switchyard.xxh128";

void write_folder_checksums(const std::filesystem::path& folder);

/// Refuses a damaged file. Weights with another header were saved anew, and are taken as they are.
void check_folder_checksums(const std::filesystem::path& folder);

}  // namespace switchyard
