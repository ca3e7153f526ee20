#pragma once

// Writing a model as a checkpoint.

#include "checkpoint/saved_model.h"

namespace switchyard {

/// What a checkpoint holds beside the numbers. Only the root's counts.
struct CheckpointLabel {
  Attributes attributes;
  std::string tokenizer;
  std::vector<std::string> domains;  ///< of the model's `domain_mask`
  FolderFiles origin = {};
};

/// Collective. Without an `updater`, it can be trained further but not resumed.
void save_model(const std::filesystem::path& path, bool replace, Transformer& model,
                const Updater* updater, std::int64_t step, CheckpointLabel label);

/// In one process, a matrix at a time. `command` is recorded in it.
void copy_model(const SavedModel& saved, const std::filesystem::path& path, bool replace,
                const std::string& command);

}  // namespace switchyard
