#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/descriptor.h"

namespace switchyard {

/// Opens a user's file, or refuses with the reason. It is pinned in the ledger, as by the next two.
[[nodiscard]] std::ifstream open_input(const std::filesystem::path& path);
/// Its start, of up to `count` bytes.
[[nodiscard]] std::string first_bytes(const std::filesystem::path& path, std::int64_t count);
/// A whole file; one above `limit` bytes is refused.
[[nodiscard]] std::string read_file(const std::filesystem::path& path, std::int64_t limit);
/// The same for a file that the command keeps itself, which is not entered in the ledger.
[[nodiscard]] std::string read_own_file(const std::filesystem::path& path, std::int64_t limit);

/// Opens a file for reading, or refuses with the reason. It is not entered in the ledger.
[[nodiscard]] Descriptor open_descriptor(const std::filesystem::path& path);
/// Whether closing a written file would succeed; NFS reports a full disk only then. It stays open.
[[nodiscard]] bool closes_well(int descriptor);

/// `error` is an `errno`.
[[noreturn]] void fail_to_write(const std::string& name, int error);
/// For a file that fails its checksum.
[[noreturn]] void refuse_damaged(const std::string& name);

/// A file that is compiled into the program.
struct ShippedFile {
  std::string_view name;
  std::string_view text;
};

[[nodiscard]] std::vector<std::string> names_of(std::span<const ShippedFile> files);
/// Refuses an unknown name, as `find_name` does.
[[nodiscard]] std::string_view shipped_text(std::span<const ShippedFile> files,
                                            std::string_view name, std::string_view where,
                                            std::string_view what);

}  // namespace switchyard
