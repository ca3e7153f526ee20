#include "store/output.h"

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "core/error.h"
#include "core/files.h"
#include "core/ledger.h"
#include "core/units.h"

namespace switchyard {

namespace fs = std::filesystem;

void refuse_existing(const fs::path& path) {
  refuse("{} already exists; name another output with -o, or replace it with --force",
         path.string());
}

void check_output(const fs::path& path, bool replace, double bytes, std::string_view to_shrink) {
  if (!path.has_filename() || (fs::exists(path) && !fs::is_regular_file(path))) {
    refuse("{} is not a plain file; name one with -o", path.string());
  }
  claim_output(path);
  if (!replace && fs::exists(path)) refuse_existing(path);
  fs::path folder = fs::absolute(path).parent_path();
  while (!fs::exists(folder)) folder = folder.parent_path();
  if (!fs::is_directory(folder) || access(folder.c_str(), W_OK) != 0) {
    refuse("{} cannot be written: {} is not a folder that you may write in", path.string(),
           folder.string());
  }
  // Once, since a sweep has many outputs in one folder.
  static std::set<fs::path> cleared;
  if (cleared.insert(fs::absolute(path).parent_path()).second) remove_abandoned(path);
  const auto room = static_cast<double>(fs::space(folder).available);
  if (bytes > room) {
    refuse("{} would take {}, but its disk has only {} free; make room, write elsewhere, or {}",
           path.string(), format_bytes(bytes), format_bytes(room), to_shrink);
  }
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > static_cast<double>(limit.rlim_cur)) {
    refuse("{} would take {}, but the limit on a file's size (ulimit -f) is {}; raise it, or {}",
           path.string(), format_bytes(bytes), format_bytes(static_cast<double>(limit.rlim_cur)),
           to_shrink);
  }
}

void write_text(const fs::path& path, std::string_view text, bool replace) {
  StagedFile staged(path);
  std::ofstream file(staged.path(), std::ios::binary);
  file << text;
  file.close();
  if (!file) fail_to_write(path.string(), errno);
  staged.commit(replace);
}

}  // namespace switchyard
