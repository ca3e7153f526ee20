#pragma once

#include "checkpoint/saved_model.h"
#include "formats/tensor_folder.h"
#include "released/folder_matrix.h"

namespace switchyard {

/// What an export writes. Its tensors read the model, which must outlive them.
struct FolderPlan {
  std::string family;  ///< in words
  std::vector<PlannedTensor> tensors;
  std::map<std::string, std::string> files;  ///< the others, by name
  std::string remark = {};
};

// Each refuses a model that transformers would compute otherwise.
[[nodiscard]] FolderPlan plan_t5_folder(const SavedModel& saved);
[[nodiscard]] FolderPlan plan_decoder_folder(const SavedModel& saved);

/// The tensors that hold these matrices, with zeros wherever none does.
[[nodiscard]] std::vector<PlannedTensor> plan_tensors(const SavedModel& saved,
                                                      const std::vector<FolderMatrix>& matrices);

}  // namespace switchyard
