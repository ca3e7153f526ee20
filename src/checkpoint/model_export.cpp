#include "checkpoint/model_export.h"

#include <fnmatch.h>

#include "checkpoint/folder_checksums.h"
#include "checkpoint/folder_plan.h"
#include "core/error.h"
#include "core/ledger.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

/// A folder is replaced only if it holds nothing but what this would write.
void check_folder(const fs::path& folder, const FolderPlan& plan, bool replace) {
  if (!exists(folder)) return;
  if (!is_directory(folder)) refuse("{} is not a folder; name another with -o", folder.string());
  if (equivalent(folder, fs::current_path()))
    refuse("{} is the working folder; name a new one with -o", folder.string());
  constexpr std::array kNames = {"tokenizer_config.json", "model.safetensors",
                                 "model.safetensors.index.json",
                                 R"(model-?????-of-?????.safetensors)", kFolderChecksums};
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    const bool ours =
        plan.files.contains(name) || std::ranges::any_of(kNames, [&](const char* pattern) {
          return fnmatch(pattern, name.c_str(), 0) == 0;
        });
    if (!ours || entry.is_directory())
      refuse("{} holds {}, which would be lost; name another with -o", folder.string(), name);
    claim_output(entry.path());
    if (!replace) refuse_existing(folder);
  }
}

/// Copies those of a matrix's parts that lie in one tensor.
void copy_parts(const SavedModel& saved, const FolderMatrix& m, const std::string& name,
                std::vector<float>& tensor) {
  const std::vector<float> stored =
      m.as_stored(saved.read(m.group, m.layer, ExpertId{m.expert}, m.size()).by_input());
  for (std::int64_t at = 0; const TensorPart& part : m.parts) {
    if (part.name == name) std::copy_n(&stored[at], part.count, &tensor[part.first]);
    at += part.count;
  }
}

}  // namespace

std::vector<PlannedTensor> plan_tensors(const SavedModel& saved,
                                        const std::vector<FolderMatrix>& matrices) {
  std::vector<PlannedTensor> tensors;
  std::map<std::string, std::vector<FolderMatrix>> within;
  for (const FolderMatrix& m : matrices) {
    const bool bf16 = saved.file().is_bf16() && !m.group.starts_with("router");
    for (const TensorPart& part : m.parts) {
      if (!within.contains(part.name))
        tensors.push_back(
            {part.name, part.shape, {}, bf16 ? kernels::Dtype::bf16 : kernels::Dtype::fp32});
      within[part.name].push_back(m);
    }
  }
  for (PlannedTensor& tensor : tensors) {
    tensor.values = [&saved, name = tensor.name, size = TensorPart::size_of(tensor.shape),
                     own = std::move(within[tensor.name])] {
      std::vector<float> values(size);
      for (const FolderMatrix& m : own) copy_parts(saved, m, name, values);
      return values;
    };
  }
  return tensors;
}

std::string export_model(const SavedModel& saved, const fs::path& folder, bool replace,
                         double shard_bytes) {
  const Architecture model = saved.architecture();
  const FolderPlan plan = model.has_encoder() ? plan_t5_folder(saved) : plan_decoder_folder(saved);
  check_folder(folder, plan, replace);
  double bytes = 0;
  for (const PlannedTensor& tensor : plan.tensors) bytes += static_cast<double>(tensor.bytes());

  const fs::path target = fs::weakly_canonical(fs::absolute(folder / "name")).parent_path();
  check_output(target / "config.json", true, bytes, "export a smaller model");
  remove_abandoned(target);
  StagedFile staged(target);
  fs::create_directory(staged.path());
  const std::int64_t files = write_tensor_folder(staged.path(), plan.tensors, shard_bytes);
  for (const auto& [name, text] : plan.files) write_text(staged.path() / name, text, false);
  write_folder_checksums(staged.path());
  check_folder(target, plan, replace);
  fs::remove_all(target);
  staged.commit(true);
  return fmt::format("{} with {} parameters, in {}{}", plan.family,
                     format_count(count_parameters(model).total()),
                     counted(files, "safetensors file"), plan.remark);
}

}  // namespace switchyard
