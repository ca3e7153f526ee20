#pragma once

// No public header of a folder includes this: nlohmann/json is slow to compile.

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/text.h"

namespace switchyard {

/// Refuses bad JSON with "<where>: <problem>: <the parser's reason>".
[[nodiscard]] nlohmann::json parse_json(std::string_view text, std::string_view where,
                                        std::string_view problem);

[[nodiscard]] bool is_whole(const nlohmann::json& value, double least, double most);

/// The first of these members that an object has, and that is not null.
[[nodiscard]] const nlohmann::json* member(const nlohmann::json& object,
                                           std::span<const char* const> names);

/// A number, or up to three levels of lists of them.
struct Numbers {
  std::vector<std::int64_t> shape;
  std::vector<double> values;
};

/// Refuses lists of unequal lengths, naming `where` and the place in it.
[[nodiscard]] Numbers numbers_of(const nlohmann::json& value, std::string_view where);

}  // namespace switchyard
