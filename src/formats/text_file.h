#pragma once

// Text files, which may be gzipped. docs/reference/importing.md states the limits.

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace switchyard {

/// Of a line of a table or a log.
inline constexpr std::size_t kLineLimit = 4 << 20;
/// Of a JSON value, which is often one line, and of a line of prose.
inline constexpr std::size_t kLongLineLimit = 256 << 20;
/// Of a file that is one JSON value.
inline constexpr std::size_t kJsonLimit = 512 << 20;
/// yaml-cpp takes about a second for so much, and cannot be interrupted.
inline constexpr std::size_t kYamlLimit = 1 << 20;

/// What zero bytes mean. A job's log can have runs of them, where several processes wrote to it.
enum class ZeroBytes : std::uint8_t { refuse, end_a_line };

/// Calls visit(line, number) for each line of a UTF-8 file that is not blank. Any line end
/// will do.
void for_each_line(const std::filesystem::path& file,
                   const std::function<void(std::string_view, std::int64_t)>& visit,
                   ZeroBytes zeros = ZeroBytes::refuse);

/// A few of those that are not comments either, to tell what a file is.
[[nodiscard]] std::vector<std::string> first_lines(const std::filesystem::path& file,
                                                   std::size_t most = 20,
                                                   ZeroBytes zeros = ZeroBytes::refuse);

/// All of a file. Refuses one above `limit` bytes, or with a line above `kLongLineLimit`.
[[nodiscard]] std::string read_text(const std::filesystem::path& file, std::size_t limit);

/// Whether it begins as a JSON object or list does.
[[nodiscard]] bool opens_json(std::string_view text);

}  // namespace switchyard
