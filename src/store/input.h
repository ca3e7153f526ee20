#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/files.h"

namespace switchyard {

/// A file that a run reads: on disk, or embedded in the program or in the result that is being
/// repeated. It may also be a model's folder, which has only a hash.
struct Input {
  std::filesystem::path path;
  std::shared_ptr<const std::string> embedded = nullptr;
  /// False for what may change or be replaced while it is read: a result, or a run's own
  /// checkpoint.
  bool pinned = true;
  bool shipped = false;  ///< every release has it, so a result needs no copy

  [[nodiscard]] std::string name() const { return path.string(); }
  [[nodiscard]] bool is_folder() const { return !embedded && is_directory(path); }
  [[nodiscard]] std::int64_t size() const;
  /// Refuses a file above `limit` bytes.
  [[nodiscard]] std::string contents(std::int64_t limit) const;
  /// Those on disk that its hash covers.
  [[nodiscard]] std::vector<std::filesystem::path> files() const;
  [[nodiscard]] std::string hash() const;
};

[[nodiscard]] inline Input unpinned(std::filesystem::path path) {
  return {std::move(path), nullptr, false};
}

[[nodiscard]] std::span<const ShippedFile> shipped_traces();
[[nodiscard]] bool is_shipped_trace(std::string_view name);
/// The shipped trace if `name` is that of one, and else the file.
[[nodiscard]] Input trace_input(const std::filesystem::path& name);
/// Whether a user who types `name` in `folder` means a shipped trace. A file of that name wins.
[[nodiscard]] bool means_shipped_trace(const std::string& name,
                                       const std::filesystem::path& folder);

}  // namespace switchyard
