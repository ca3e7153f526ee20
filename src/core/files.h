#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace switchyard {

/// Opens a user's file, or refuses with the reason.
[[nodiscard]] std::ifstream open_input(const std::filesystem::path& path);
/// Its start, of up to `count` bytes.
[[nodiscard]] std::string first_bytes(const std::filesystem::path& path, std::int64_t count);
/// A whole file; one above `limit` bytes is refused.
[[nodiscard]] std::string read_file(const std::filesystem::path& path, std::int64_t limit);

/// A text file that is compiled into the program.
struct ShippedFile {
  std::string_view name;
  std::string_view text;
};

[[nodiscard]] std::vector<std::string> names_of(std::span<const ShippedFile> files);

}  // namespace switchyard
