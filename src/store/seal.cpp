#include "store/seal.h"

#include <atomic>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"
#include "core/interrupt.h"
#include "core/ledger.h"

namespace switchyard {
namespace {

constexpr std::string_view kSealStart = "switchyard xxh128 ";
constexpr std::int64_t kSealBytes = std::ssize(kSealStart) + 32 + 1;

// Much of a small file is HDF5's own structure, damage to which can hang the rank that opens it.
constexpr std::int64_t kEveryRankChecks = 16 << 20;

std::atomic<bool> root_checks{false};
std::mutex sound_files_mutex;
std::set<FileStamp> sound_files;
std::set<std::string> edited_files;

std::string seal_line(const std::string& hash) { return fmt::format("{}{}\n", kSealStart, hash); }

std::optional<std::string> seal_of(int descriptor) {
  std::string line(kSealBytes, '\0');
  const std::int64_t at = stamp_of(descriptor).size - kSealBytes;
  const bool found = at >= 0 && pread(descriptor, line.data(), line.size(), at) == kSealBytes &&
                     line.starts_with(kSealStart);
  return found ? std::optional(line) : std::nullopt;
}

/// Without what a rename changes.
FileStamp lasting_stamp(int descriptor) {
  FileStamp stamp = stamp_of(descriptor);
  stamp.links = 0;
  stamp.changed = 0;
  return stamp;
}

}  // namespace

void append_seal(const Descriptor& file, const std::string& name) {
  const HoldInterrupts hold;
  const std::int64_t size = stamp_of(file.get()).size;
  const std::string line = seal_line(fingerprint_file(file.get(), name).whole);
  errno = ENOSPC;  // a short write sets none
  if (pwrite(file.get(), line.data(), line.size(), size) != kSealBytes ||
      !closes_well(file.get())) {
    const int error = errno;
    std::ignore = ftruncate(file.get(), size);  // half a seal would read as damage
    fail_to_write(name, error);
  }
  const std::lock_guard lock(sound_files_mutex);
  sound_files.insert(lasting_stamp(file.get()));
}

bool ends_in_seal(int descriptor) { return seal_of(descriptor).has_value(); }

void check_seal(const Input& input) {
  const Descriptor file = open_descriptor(input.path);
  if (root_checks && stamp_of(file.get()).size > kEveryRankChecks) return;
  const auto seal = seal_of(file.get());
  const FileStamp stamp = lasting_stamp(file.get());
  const std::lock_guard lock(sound_files_mutex);
  if (!seal || sound_files.contains(stamp)) return;
  const FileFingerprint found = fingerprint_file(file.get(), input.path, kSealBytes);
  if (input.pinned) pin_hash(input.path, found.whole);
  if (*seal != seal_line(found.before_tail)) refuse_damaged(input.name());
  sound_files.insert(stamp);
}

void note_lost_seal(const std::string& name) {
  const std::lock_guard lock(sound_files_mutex);
  if (!root_checks) edited_files.insert(name);
}

std::set<std::string> lost_seals() {
  const std::lock_guard lock(sound_files_mutex);
  return edited_files;
}

void leave_checksums_to_root(bool leave) { root_checks = leave; }
bool checks_checksums() { return !root_checks; }

}  // namespace switchyard
