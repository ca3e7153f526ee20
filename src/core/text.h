#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace switchyard {

/// Lower case, with `_` and spaces as `-`: the form in which names are compared.
[[nodiscard]] std::string folded(std::string_view name);
[[nodiscard]] std::string_view trimmed(std::string_view text);
[[nodiscard]] std::string joined(std::span<const std::string> parts, std::string_view separator);
/// With control characters replaced, so that a user's name cannot steer a terminal.
[[nodiscard]] std::string printable(std::string_view text);
/// With its middle left out, if it is longer than about `most` bytes.
[[nodiscard]] std::string abridged(std::string_view text, std::size_t most);

/// "did you mean …?", naming the nearest of `known`, and all of them if they are few.
[[nodiscard]] std::string suggestion(std::string_view unknown, std::span<const std::string> known);
/// The position of `name` in `known`, whatever its letter case. Otherwise refuses with
/// "<where>: unknown <what> …".
[[nodiscard]] std::size_t find_name(std::string_view name, std::span<const std::string> known,
                                    std::string_view where, std::string_view what);

/// "1 rank", "2,048 devices".
[[nodiscard]] std::string counted(std::int64_t n, std::string_view noun);
/// "2,048".
[[nodiscard]] std::string with_commas(std::int64_t n);

}  // namespace switchyard
