#pragma once

// The files that a command reads and those that it writes. No file may be both, and a path gives
// the same contents for as long as the command runs. Opening an input and checking an output enter
// them here, so a new command is guarded without doing anything.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace switchyard {

/// The ledger is kept while one of these lives. Without one, nothing is guarded.
class LedgerScope {
 public:
  LedgerScope();
  LedgerScope(const LedgerScope&) = delete;
  LedgerScope& operator=(const LedgerScope&) = delete;
  ~LedgerScope();
};

/// Refuses a file that is an input, by whatever name or link.
void claim_output(const std::filesystem::path& path);
/// Refuses a file that is an output. `name` says in messages what it is; by default its path.
void protect_input(const std::filesystem::path& path, const std::string& name = {});
/// The same for a file that is being read. Fails if it has changed since the first call.
void pin_input(const std::filesystem::path& path);
/// The `fingerprint` of a file, which is pinned. The file is read through only once.
[[nodiscard]] std::string input_hash(const std::filesystem::path& path);
/// Pins a file that the caller has just read through, and found to have this `fingerprint`. Once
/// that is known, touching the file, or replacing it with a copy, does no harm.
void pin_hash(const std::filesystem::path& path, const std::string& hash);

/// What tells, without reading it, that a file is still the same.
struct FileStamp {
  std::uint64_t device = 0, inode = 0, links = 0;
  std::int64_t size = 0, modified = 0, changed = 0;  ///< times are in nanoseconds

  auto operator<=>(const FileStamp&) const = default;
};

[[nodiscard]] FileStamp stamp_of(int descriptor);

/// Watches a pinned input that stays open. If another file takes its name, the open one stays good.
class InputWatch {
 public:
  InputWatch(std::filesystem::path path, int descriptor);

  /// Whether what was read since the last call is sound. If not, the file was written to but has
  /// its contents again, so read once more. Fails if it has other contents.
  [[nodiscard]] bool steady();

 private:
  std::filesystem::path path_;
  int descriptor_;
  FileStamp stamp_;
};

/// An input as one process found it, in a form that can be sent to another.
struct Sighting {
  std::uint64_t path_hash;
  std::int64_t size, modified;
  char hash[32];
};

/// Of the inputs whose hashes are known.
[[nodiscard]] std::vector<Sighting> input_sightings();
/// Fails if this process has other contents under that path. It takes a file of the same size and
/// time for the same, so that of many ranks only one reads it through.
void match_sighting(const Sighting& theirs);

}  // namespace switchyard
