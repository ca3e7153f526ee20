#pragma once

#include <string>
#include <vector>

#include "evaluation/evaluation.h"

namespace switchyard {

inline const std::vector<std::string> kSelectorNames = {"mean", "easy-ep", "random"};

[[nodiscard]] std::string model_words(const SavedModel& saved);
/// "by Easy-EP on 5 shots", where `text` is "5 shots".
[[nodiscard]] std::string selector_words(Selector selector, const std::string& text);

[[nodiscard]] std::string describe_evaluation(const Evaluation& found);
[[nodiscard]] std::string to_json(const Evaluation& found);

}  // namespace switchyard
