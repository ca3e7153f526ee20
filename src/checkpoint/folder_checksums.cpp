#include "checkpoint/folder_checksums.h"

#include <sstream>

#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"
#include "core/ledger.h"
#include "store/input.h"
#include "store/output.h"
#include "store/seal.h"

namespace switchyard {
namespace {

std::string header_hash(const std::filesystem::path& file) {
  if (file.extension() != ".safetensors") return "-";
  const Descriptor opened = open_descriptor(file);
  std::uint64_t size = 0;
  std::ignore = read(opened.get(), &size, sizeof size);
  std::string header(std::min<std::uint64_t>(size, 1 << 24), '\0');
  std::ignore = read(opened.get(), header.data(), header.size());
  return fingerprint(header);
}

}  // namespace

void write_folder_checksums(const std::filesystem::path& folder) {
  std::string text;
  for (const std::filesystem::path& file : Input{folder}.files()) {
    if (file.extension() == ".json") continue;
    text += fmt::format("{} {} {}\n", file.filename().string(), header_hash(file),
                        fingerprint_file(open_descriptor(file).get(), file).whole);
  }
  write_text(folder / kFolderChecksums, text, false);
}

void check_folder_checksums(const std::filesystem::path& folder) {
  const std::filesystem::path list = folder / kFolderChecksums;
  if (!checks_checksums() || !exists(list)) return;
  std::istringstream lines(read_file(list, 16 << 20));
  for (std::string name, header, hash; lines >> name >> header >> hash;) {
    const std::filesystem::path file = folder / name;
    if (!is_regular_file(file) || header_hash(file) != header || input_hash(file) == hash) continue;
    refuse(
        "{}: is damaged: its bytes do not match its checksum; export it again or, if you changed "
        "it yourself, remove {}",
        file.string(), list.string());
  }
}

}  // namespace switchyard
