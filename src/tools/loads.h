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
  /// A table that names its experts may leave out idle ones. Read it again with the model's number.
  bool numbers_experts = false;
  /// It does leave some out, so a placement made without that number could lack the last.
  bool needs_experts = false;
};

/// From a table, JSON or an array of counts, a result, or a trace. `experts` is the model's, or 0.
[[nodiscard]] Loads read_loads(const std::filesystem::path& file, std::int64_t experts = 0);

}  // namespace switchyard
