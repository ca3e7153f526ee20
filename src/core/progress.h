#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace switchyard {

/// How far a stage of some work is: `done` of `total`, in any unit. A stage begins at 0,
/// and its total is 0 if that is unknown.
using StageProgress =
    std::function<void(const std::string& stage, std::int64_t done, std::int64_t total)>;

}  // namespace switchyard
