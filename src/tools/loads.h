#pragma once

#include <filesystem>
#include <optional>

#include "config/settings.h"
#include "store/trace.h"

namespace switchyard {

/// What a file says of a model's routing.
struct Loads {
  std::string description;
  std::optional<Counts> counts = {};  ///< none for a trace of tokens, which is replayed instead
  std::optional<Settings> run = {};   ///< of a result
  std::vector<std::string> notes = {};
  bool is_trace = false;
};

/// From a table, JSON or an array of counts, a result, or a trace.
[[nodiscard]] Loads read_loads(const std::filesystem::path& file);

}  // namespace switchyard
