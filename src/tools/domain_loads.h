#pragma once

// Which experts each kind of text asks for.

#include <string>

#include "store/result.h"

namespace switchyard {

/// As JSON: `domains`, `counts` by domain, layer and expert, and `of`, which says what was counted:
/// a training run's held-out text, the text that `infer` read, or the trace that was replayed.
/// Refuses a result with none of those.
[[nodiscard]] std::string export_domain_loads(const Result& result);

}  // namespace switchyard
