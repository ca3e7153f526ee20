#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace switchyard {

/// XXH3, 64 bits.
[[nodiscard]] std::uint64_t hash(std::span<const std::byte> bytes, std::uint64_t seed = 0);

/// XXH3's 128 bits in hexadecimal, as `xxh128sum` prints them.
[[nodiscard]] std::string fingerprint(std::string_view contents);

struct FileFingerprint {
  std::string whole, before_tail;
};

/// Of an open file, and in the same pass of all but its last `tail` bytes. `name` is for messages.
[[nodiscard]] FileFingerprint fingerprint_file(int descriptor, const std::filesystem::path& name,
                                               std::int64_t tail = 0);

}  // namespace switchyard
