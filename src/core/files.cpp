#include "core/files.h"

#include <fcntl.h>

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/hash.h"
#include "core/ledger.h"
#include "core/text.h"
#include "core/units.h"

namespace switchyard {
namespace {

std::ifstream open_stream(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("{}: {}", path.string(), std::strerror(errno));
  if (std::filesystem::is_directory(path)) refuse("{}: is a folder, not a file", path.string());
  return file;
}

}  // namespace

std::ifstream open_input(const std::filesystem::path& path) {
  pin_input(path);
  return open_stream(path);
}

std::string first_bytes(const std::filesystem::path& path, std::int64_t count) {
  std::string start(count, '\0');
  start.resize(open_input(path).read(start.data(), count).gcount());
  return start;
}

std::string read_file(const std::filesystem::path& path, std::int64_t limit) {
  pin_input(path);
  std::string contents = read_own_file(path, limit);
  pin_hash(path, fingerprint(contents));
  return contents;
}

std::string read_own_file(const std::filesystem::path& path, std::int64_t limit) {
  std::ifstream file = open_stream(path);
  const auto check_size = [&](std::uintmax_t size) {
    if (std::cmp_less_equal(size, limit)) return;
    refuse("{}: is larger than the limit of {} for such a file", path.string(),
           format_bytes(static_cast<double>(limit)));
  };
  const std::uintmax_t expected = is_regular_file(path) ? file_size(path) : 0;
  check_size(expected);
  std::string contents;
  contents.reserve(expected);
  for (char block[65536]; file.read(block, sizeof block) || file.gcount() > 0;) {
    contents.append(block, file.gcount());
    check_size(contents.size());
  }
  if (file.bad()) fail("{}: could not be read to its end", path.string());
  return contents;
}

Descriptor open_descriptor(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open()) refuse("{}: {}", path.string(), std::strerror(errno));
  if (std::filesystem::is_directory(path)) refuse("{}: is a folder, not a file", path.string());
  return file;
}

bool closes_well(int descriptor) { return close(dup(descriptor)) == 0; }

void fail_to_write(const std::string& name, int error) {
  fail("{}: could not be written: {}", name, std::strerror(error));
}

void refuse_damaged(const std::string& name) {
  refuse("{}: is cut off or damaged: its bytes do not match its checksum; restore it from a copy",
         name);
}

std::vector<std::string> names_of(std::span<const ShippedFile> files) {
  std::vector<std::string> names;
  for (const ShippedFile& file : files) names.emplace_back(file.name);
  return names;
}

std::string_view shipped_text(std::span<const ShippedFile> files, std::string_view name,
                              std::string_view where, std::string_view what) {
  return files[find_name(name, names_of(files), where, what)].text;
}

}  // namespace switchyard
