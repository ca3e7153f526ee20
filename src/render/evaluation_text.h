#pragma once

#include <string>
#include <vector>

#include "evaluation/evaluation.h"

namespace switchyard {

inline const std::vector<std::string> kSelectorNames = {"mean", "easy-ep", "random"};

[[nodiscard]] std::string describe_evaluation(const Evaluation& found);
[[nodiscard]] std::string to_json(const Evaluation& found);

}  // namespace switchyard
