#include "formats/hub_name.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"

namespace switchyard {

void refuse_hub_name(const std::filesystem::path& path) {
  const std::filesystem::path owner = std::filesystem::absolute(path).parent_path();
  const auto is_plain = [](const std::string& part) {
    return !part.empty() && std::isalnum(part.front() & 0xFF) != 0 &&
           std::ranges::all_of(part, [](char c) {
             return std::isalnum(c & 0xFF) != 0 || c == '-' || c == '_' || c == '.';
           });
  };
  const std::string name = path.filename().string();
  if (exists(owner) || !exists(owner.parent_path()) || !is_plain(owner.filename().string()) ||
      !is_plain(name))
    return;
  for (const char* file : {".ckpt", ".h5", ".json", ".model"}) {
    if (name.ends_with(file)) return;
  }
  refuse(
      "{0}/{1} is no folder here. If it is a model on Hugging Face, download it with `hf download "
      "{0}/{1} --local-dir {1}`, and name the folder {1}",
      owner.filename().string(), name);
}

}  // namespace switchyard
