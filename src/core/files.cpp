#include "core/files.h"

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/units.h"

namespace switchyard {

std::ifstream open_input(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("{}: {}", path.string(), std::strerror(errno));
  if (std::filesystem::is_directory(path)) refuse("{}: is a folder, not a file", path.string());
  return file;
}

std::string first_bytes(const std::filesystem::path& path, std::int64_t count) {
  std::string start(count, '\0');
  start.resize(open_input(path).read(start.data(), count).gcount());
  return start;
}

std::string read_file(const std::filesystem::path& path, std::int64_t limit) {
  std::ifstream file = open_input(path);
  std::string contents;
  for (char block[65536]; file.read(block, sizeof block) || file.gcount() > 0;) {
    contents.append(block, file.gcount());
    if (std::ssize(contents) > limit) {
      refuse("{}: is larger than the limit of {} for such a file", path.string(),
             format_bytes(static_cast<double>(limit)));
    }
  }
  if (file.bad()) fail("{}: could not be read to its end", path.string());
  return contents;
}

std::vector<std::string> names_of(std::span<const ShippedFile> files) {
  std::vector<std::string> names;
  for (const ShippedFile& file : files) names.emplace_back(file.name);
  return names;
}

}  // namespace switchyard
