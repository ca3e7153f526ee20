#pragma once

// Accuracy on multiple-choice items, by log-likelihood, as lm-evaluation-harness scores it.

#include <optional>

#include "evaluation/subsets.h"
#include "evaluation/task_file.h"

namespace switchyard {

struct TaskRequest {
  TaskFile task;
  /// The shots are its first items. Without it they are the task's own, which are then not scored.
  std::optional<TaskFile> examples = {};
  std::int64_t shots = 0;
  std::int64_t most_items = INT64_MAX;
  std::optional<SubsetRule> rule = {};  ///< to score again, with a subset chosen on the shots
};

struct TaskScores {
  std::vector<std::vector<double>> log_likelihoods;  ///< [item][choice]
  double accuracy = 0;
  double normalized_accuracy = 0;  ///< by each choice's log-likelihood a character
};

struct TaskEvaluation {
  const SavedModel& model;
  const TaskRequest& request;
  std::vector<const TaskItem*> items = {};  ///< those that were scored
  std::int64_t shortened = 0;  ///< of them, those whose start was cut off to fit the model
  TaskScores full = {};
  // With a subset.
  std::int64_t examples = 0;  ///< that it was chosen on
  Subset subset = {};
  TaskScores kept = {};

  [[nodiscard]] double chance() const;
  /// Of an accuracy on these items; NaN for only one.
  [[nodiscard]] double standard_error(double accuracy) const;
};

/// Collective.
[[nodiscard]] TaskEvaluation evaluate_task(const SavedModel& saved, const TaskRequest& request,
                                           const ModelRunner& runner);

}  // namespace switchyard
