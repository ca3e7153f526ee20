#include "store/staged.h"

#include <fcntl.h>
#include <sys/file.h>

#include <charconv>
#include <csignal>
#include <fstream>
#include <random>
#include <set>

#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"
#include "core/ledger.h"
#include "store/output.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHiddenStart = ".switchyard-";
constexpr std::size_t kHiddenLength = kHiddenStart.size() + 32;
constexpr auto kLongSilence = std::chrono::hours(24);

/// "-TAG-": processes with the same tag see each other's ids and locks.
const std::string& machine_tag() {
  static const std::string tag = [] {
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    std::string boot;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
    std::error_code ignored;
    const std::string ids = fs::read_symlink("/proc/self/ns/pid", ignored);
    return fmt::format("-{:.16}-", fingerprint(fmt::format("{} {} {}", host, boot, ids)));
  }();
  return tag;
}

fs::path sign_of(fs::path staged) { return staged.replace_extension(".held"); }

bool has_been_silent(const fs::path& path) {
  std::error_code missing;
  const auto written = fs::last_write_time(path, missing);
  return missing || fs::file_time_type::clock::now() - written > kLongSilence;
}

/// A free lock proves its holder dead only where locks reach. Some mounts keep them within a host,
/// so another host's file must also be a day old, or be for the very output that is written now.
bool is_abandoned(const fs::path& staged, const fs::path& target) {
  const std::string name = staged.filename().string();
  const bool local = name.compare(kHiddenLength, machine_tag().size(), machine_tag()) == 0;
  pid_t writer = 0;
  if (local) std::from_chars(&name[kHiddenLength + machine_tag().size()], &name.back(), writer);
  // NFS may not tell a process of its own locks.
  if (writer == getpid()) return false;
  const Descriptor sign(open(sign_of(staged).c_str(), O_RDWR | O_CLOEXEC));
  const bool free = sign.is_open() && flock(sign.get(), LOCK_EX | LOCK_NB) == 0;
  if (!free && sign.is_open() && errno == EWOULDBLOCK) return false;
  if (writer > 0 && kill(writer, 0) != 0 && errno == ESRCH) return true;
  // Python's recordings and earlier releases make no sign.
  if (!sign.is_open()) return has_been_silent(staged);
  // A sign is made a moment before it is locked, and its file after that.
  const bool begun = fs::exists(staged);
  return free && ((begun && (local || name.starts_with(hidden_name(target)))) ||
                  (has_been_silent(staged) && has_been_silent(sign_of(staged))));
}

}  // namespace

std::string hidden_name(const fs::path& target) {
  return fmt::format("{}{}", kHiddenStart, fingerprint(target.filename().string()));
}

fs::path staged_name(const fs::path& target) {
  return target.parent_path() / fmt::format("{}{}{}-{:08x}.partial", hidden_name(target),
                                            machine_tag(), getpid(), std::random_device()());
}

void remove_abandoned(const fs::path& target) {
  std::set<fs::path> found;
  std::error_code ignored;
  for (fs::path file : fs::directory_iterator(fs::absolute(target).parent_path(), ignored)) {
    const std::string stem = file.stem().string();
    if (stem.starts_with(kHiddenStart) && stem.size() >= kHiddenLength &&
        (file.extension() == ".partial" || file == sign_of(file)))
      found.insert(file.replace_extension(".partial"));
  }
  for (const fs::path& staged : found) {
    if (!is_abandoned(staged, target)) continue;
    fs::remove_all(staged, ignored);
    if (!ignored) fs::remove(sign_of(staged), ignored);
  }
}

StagedFile::StagedFile(fs::path target)
    : target_(std::move(target)), staged_(staged_name(target_)) {
  if (target_.has_parent_path()) fs::create_directories(target_.parent_path());
  claim_output(target_);
  sign_of_life_ =
      Descriptor(open(sign_of(staged_).c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (sign_of_life_.is_open() && flock(sign_of_life_.get(), LOCK_EX) != 0) release();
}

StagedFile::~StagedFile() {
  std::error_code ignored;
  fs::remove_all(staged_, ignored);
  release();
}

void StagedFile::release() {
  if (!sign_of_life_.is_open()) return;
  sign_of_life_ = Descriptor();
  unlink(sign_of(staged_).c_str());
}

void StagedFile::sync() const {
  const Descriptor file(open(staged_.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file.is_open() || fsync(file.get()) != 0) fail_to_write(target_.string(), errno);
}

void StagedFile::commit(bool replace) {
  // Unlike a rename, a link fails if the name has been taken since it was checked.
  if (!replace && link(staged_.c_str(), target_.c_str()) == 0) {
    fs::remove(staged_);
  } else if (!replace && errno == EEXIST) {
    refuse_existing(target_);
  } else {
    fs::rename(staged_, target_);
  }
  release();
}

}  // namespace switchyard
