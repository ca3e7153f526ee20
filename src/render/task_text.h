#pragma once

#include "evaluation/tasks.h"

namespace switchyard {

[[nodiscard]] std::string describe_task(const TaskEvaluation& found);
[[nodiscard]] std::string to_json(const TaskEvaluation& found);

}  // namespace switchyard
