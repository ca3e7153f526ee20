#include "core/ledger.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

struct PinnedInput {
  fs::path path;
  FileStamp stamp;
  std::string hash = {};  ///< empty until it is needed
};

struct LedgerEntry {
  fs::path path;
  std::string name;
};

struct Ledger {
  using ByInode = std::map<std::pair<std::uint64_t, std::uint64_t>, LedgerEntry>;

  ByInode inputs, outputs;
  std::map<std::uint64_t, PinnedInput> pinned;  ///< by `path_key`
};

std::recursive_mutex ledger_mutex;
std::optional<Ledger> ledger;

std::uint64_t path_key(const fs::path& path) {
  const std::string name = fs::absolute(path).string();
  return hash(std::as_bytes(std::span(name)));
}

FileStamp stamp_from(const struct stat& status) {
  const auto nanoseconds = [](timespec time) {
    return static_cast<std::int64_t>(std::uint64_t(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
  };
  return {status.st_dev,
          status.st_ino,
          status.st_nlink,
          status.st_size,
          nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim)};
}

/// None for a pipe, a folder, or what is not there.
std::optional<FileStamp> stamp_at(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return stamp_from(status);
}

/// Enters a file among `these`, and returns its entry among `those`, if it has one.
const LedgerEntry* enter(const LedgerEntry& file, Ledger::ByInode& these,
                         const Ledger::ByInode& those) {
  const auto stamp = stamp_at(file.path);
  if (!stamp) return nullptr;
  const std::pair inode(stamp->device, stamp->inode);
  these.try_emplace(inode, file);
  const auto other = those.find(inode);
  // The inode of a file that was replaced may be another's by now.
  std::error_code gone;
  return other != those.end() && fs::equivalent(other->second.path, file.path, gone)
             ? &other->second
             : nullptr;
}

[[noreturn]] void refuse_overwriting(const std::string& output, const std::string& input) {
  refuse(
      "{} is also the input{}, so writing would replace it; no input is replaced, even with "
      "--force. Name another output with -o",
      output, input == output ? "" : " " + input);
}

[[noreturn]] void fail_changed(const fs::path& path) {
  fail("{} changed while this command was using it; restore it, or start again with another output",
       path.string());
}

/// Null if it is not pinned, as a pipe is not.
PinnedInput* pinned_input(const fs::path& path) {
  if (!ledger || path.empty()) return nullptr;
  protect_input(path);
  const auto now = stamp_at(path);
  const auto found = ledger->pinned.find(path_key(path));
  if (found == ledger->pinned.end()) {
    return now ? &ledger->pinned.emplace(path_key(path), PinnedInput{path, *now}).first->second
               : nullptr;
  }
  PinnedInput& input = found->second;
  if (now == input.stamp) return &input;
  if (!now || input.hash.empty() || now->size != input.stamp.size ||
      fingerprint_file(open_descriptor(path).get(), path).whole != input.hash)
    fail_changed(path);
  input.stamp = *now;
  return &input;
}

}  // namespace

LedgerScope::LedgerScope() { ledger.emplace(); }
LedgerScope::~LedgerScope() { ledger.reset(); }

FileStamp stamp_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? stamp_from(status) : FileStamp{};
}

void claim_output(const fs::path& path) {
  const std::lock_guard lock(ledger_mutex);
  if (!ledger) return;
  // "new/../x" names nothing now, but is x once the folders that lead to it are made.
  std::error_code ignored;
  const LedgerEntry output{fs::weakly_canonical(path, ignored), path.string()};
  if (const LedgerEntry* input = enter(output, ledger->outputs, ledger->inputs))
    refuse_overwriting(output.name, input->name);
}

void protect_input(const fs::path& path, const std::string& name) {
  const std::lock_guard lock(ledger_mutex);
  if (!ledger) return;
  const LedgerEntry input{path, name.empty() ? path.string() : name};
  if (const LedgerEntry* output = enter(input, ledger->inputs, ledger->outputs))
    refuse_overwriting(output->name, input.name);
}

void pin_input(const fs::path& path) {
  const std::lock_guard lock(ledger_mutex);
  pinned_input(path);
}

void pin_hash(const fs::path& path, const std::string& hash) {
  const std::lock_guard lock(ledger_mutex);
  PinnedInput* const input = pinned_input(path);
  if (input == nullptr) return;
  if (!input->hash.empty() && input->hash != hash) fail_changed(path);
  input->hash = hash;
}

std::string input_hash(const fs::path& path) {
  const std::lock_guard lock(ledger_mutex);
  if (const PinnedInput* input = pinned_input(path); input != nullptr && !input->hash.empty())
    return input->hash;
  std::string found = fingerprint_file(open_descriptor(path).get(), path).whole;
  pin_hash(path, found);
  return found;
}

InputWatch::InputWatch(fs::path path, int descriptor)
    : path_(std::move(path)), descriptor_(descriptor) {
  const std::lock_guard lock(ledger_mutex);
  const PinnedInput* const input = pinned_input(path_);
  stamp_ = input != nullptr ? input->stamp : stamp_of(descriptor_);
  std::ignore = steady();
}

bool InputWatch::steady() {
  const FileStamp now = stamp_of(descriptor_);
  if (now == stamp_) return true;
  const FileStamp before = std::exchange(stamp_, now);
  // Losing or gaining a name moves only the time of the last change.
  if (now.inode == before.inode && now.links != before.links && now.size == before.size &&
      now.modified == before.modified)
    return true;
  const std::lock_guard lock(ledger_mutex);
  if (!ledger) return true;
  const auto input = ledger->pinned.find(path_key(path_));
  if (input == ledger->pinned.end() || input->second.hash.empty() || now.size != before.size ||
      fingerprint_file(descriptor_, path_).whole != input->second.hash) {
    stamp_ = before;
    fail_changed(path_);
  }
  return false;
}

std::vector<Sighting> input_sightings() {
  const std::lock_guard lock(ledger_mutex);
  std::vector<Sighting> all;
  if (!ledger) return all;
  for (const auto& [key, input] : ledger->pinned) {
    if (input.hash.empty()) continue;
    all.push_back({key, input.stamp.size, input.stamp.modified, {}});
    input.hash.copy(all.back().hash, sizeof Sighting::hash);
  }
  return all;
}

void match_sighting(const Sighting& theirs) {
  const std::lock_guard lock(ledger_mutex);
  if (!ledger || !ledger->pinned.contains(theirs.path_hash)) return;
  PinnedInput& ours = ledger->pinned.at(theirs.path_hash);
  const std::string_view expected(theirs.hash, sizeof theirs.hash);
  if (ours.hash.empty()) {
    const bool alike = ours.stamp.size == theirs.size && ours.stamp.modified == theirs.modified;
    ours.hash = alike ? std::string(expected) : input_hash(ours.path);
  }
  if (ours.hash == expected) return;
  fail("{} does not have the same contents on every rank; give all hosts one copy, and start again",
       ours.path.string());
}

}  // namespace switchyard
