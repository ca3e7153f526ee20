#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace switchyard {

struct TomlExcess {
  std::size_t line;
  std::string what;  ///< such as "has a key of more than the limit of 16 dotted parts"
};

/// The first limit that a text passes. toml++ recurses once for each part of a key, and takes
/// quadratic time in the number of tables, so this is asked before it parses.
[[nodiscard]] std::optional<TomlExcess> toml_excess(std::string_view text);

}  // namespace switchyard
