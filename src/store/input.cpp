#include "store/input.h"

#include <set>

#include "core/files.h"
#include "core/hash.h"

namespace switchyard {

std::int64_t Input::size() const {
  return static_cast<std::int64_t>(embedded ? embedded->size() : std::filesystem::file_size(path));
}

std::string Input::contents(std::int64_t limit) const {
  return embedded ? *embedded : read_file(path, limit);
}

std::string Input::hash() const {
  if (!is_folder()) return embedded ? fingerprint(*embedded) : fingerprint_file(path);
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(path)) files.insert(entry.path());
  std::string hashes;
  for (const std::filesystem::path& file : files) {
    if (file.filename() == "config.json" || file.filename() == "spiece.model" ||
        file.filename() == "model.safetensors.index.json" || file.extension() == ".safetensors")
      hashes += fingerprint_file(file);
  }
  return fingerprint(hashes);
}

}  // namespace switchyard
