#include "store/input.h"

#include <algorithm>

#include "core/files.h"
#include "core/hash.h"
#include "core/ledger.h"
#include "core/text.h"

namespace switchyard {

std::int64_t Input::size() const {
  return static_cast<std::int64_t>(embedded ? embedded->size() : std::filesystem::file_size(path));
}

std::string Input::contents(std::int64_t limit) const {
  return embedded ? *embedded : read_file(path, limit);
}

std::vector<std::filesystem::path> Input::files() const {
  if (embedded) return {};
  if (!is_folder()) return {path};
  std::vector<std::filesystem::path> found;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(path)) {
    const bool tokenizer =
        file.filename() == (exists(path / "spiece.model") ? "spiece.model" : "tokenizer.json");
    if (file.filename() == "config.json" || tokenizer ||
        file.filename() == "model.safetensors.index.json" || file.extension() == ".safetensors")
      found.push_back(file);
  }
  std::ranges::sort(found);
  return found;
}

std::string Input::hash() const {
  if (!is_folder()) return embedded ? fingerprint(*embedded) : input_hash(path);
  std::string hashes;
  for (const std::filesystem::path& file : files()) hashes += input_hash(file);
  return fingerprint(hashes);
}

bool is_shipped_trace(std::string_view name) {
  return std::ranges::count(shipped_traces(), name, &ShippedFile::name) > 0;
}

Input trace_input(const std::filesystem::path& name) {
  const auto found = std::ranges::find(shipped_traces(), name.native(), &ShippedFile::name);
  if (found == shipped_traces().end()) return {name};
  return {.path = name, .embedded = std::make_shared<std::string>(found->text), .shipped = true};
}

bool means_shipped_trace(const std::string& name, const std::filesystem::path& folder) {
  return is_shipped_trace(folded(name)) && !is_regular_file(folder / name);
}

}  // namespace switchyard
