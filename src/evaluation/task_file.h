#pragma once

// Multiple-choice items, in JSON Lines with the columns of the data sets that
// lm-evaluation-harness's common tasks read, and put into words as it puts them.

#include <filesystem>
#include <string>
#include <vector>

namespace switchyard {

struct TaskItem {
  /// A model is asked how likely " continuation" is after `context`.
  struct Choice {
    std::string context, continuation;
    std::int64_t length;  ///< in characters, by which normalised accuracy divides
  };

  std::vector<Choice> choices;
  std::int32_t answer = 0;
  std::string description = {};  ///< comes before the shots, which are those that have the same
  std::int64_t line = 0;

  /// With its answer, as a shot.
  [[nodiscard]] std::string solved() const {
    return choices[answer].context + ' ' + choices[answer].continuation;
  }
};

struct TaskFile {
  std::string name;
  std::string form;  ///< the task whose columns it has
  std::vector<TaskItem> items;
};

[[nodiscard]] TaskFile read_task_file(const std::filesystem::path& path);

}  // namespace switchyard
