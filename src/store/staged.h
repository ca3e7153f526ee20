#pragma once

#include <filesystem>
#include <string>

#include "core/descriptor.h"

namespace switchyard {

/// A file that is made under a hidden name and appears whole, or not at all.
class StagedFile {
 public:
  /// Makes the folders that lead to `target`.
  explicit StagedFile(std::filesystem::path target);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  [[nodiscard]] const std::filesystem::path& path() const { return staged_; }
  [[nodiscard]] const std::filesystem::path& target() const { return target_; }
  /// Waits until the contents are on the disk, so that a crash of the host cannot empty the target.
  void sync() const;
  void commit(bool replace);

 private:
  void release();

  std::filesystem::path target_;
  std::filesystem::path staged_;
  Descriptor sign_of_life_;  ///< a lock on a file beside it, since HDF5 may lock the file itself
};

/// How the names of the hidden files that belong to `target` begin.
[[nodiscard]] std::string hidden_name(const std::filesystem::path& target);

/// A new hidden name for `target`, which tells which process writes it.
[[nodiscard]] std::filesystem::path staged_name(const std::filesystem::path& target);

/// Removes what killed processes had staged in the folder of `target`, and nothing of a living one.
void remove_abandoned(const std::filesystem::path& target);

}  // namespace switchyard
