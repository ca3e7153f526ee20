#pragma once

#include <filesystem>
#include <string>

#include "store/file.h"

namespace switchyard {

/// A result that can be read, finished or not.
class Result : public File {
 public:
  explicit Result(const std::filesystem::path& path);

  [[nodiscard]] std::int64_t steps_done() const { return steps_done_; }
  /// Format 1 has no figures of the full model.
  [[nodiscard]] bool stores_full_model() const { return integer("format_version") > 1; }
  /// Whether a training run has its validation, which follows the last step.
  [[nodiscard]] bool validated() const;
  /// Why a training run stopped for good, if it did.
  [[nodiscard]] std::optional<std::string> divergence() const;
  [[nodiscard]] bool finished(std::int64_t steps) const {
    return steps_done_ == steps && (!has("validation") || validated());
  }

 private:
  std::int64_t steps_done_;
};

/// Whether an HDF5 file says that it is a result. Refuses one that cannot be opened.
[[nodiscard]] bool is_result(const std::filesystem::path& path);

/// Writes a result so that a kill at any moment leaves either no file or one that opens, with every
/// step that `steps_done` counts.
class ResultWriter {
 public:
  /// Adds `steps_done` and the format's attributes. Nothing is visible until `publish`.
  ResultWriter(const std::filesystem::path& path, Schema schema, Attributes attributes);

  [[nodiscard]] File& file() { return file_; }
  /// Takes over the first steps of an earlier result of the same experiment, but not how it ended.
  void adopt(const Result& earlier, std::int64_t steps);
  void publish(bool replace);
  /// Counts the first `steps` steps as complete, once they are in the file.
  void commit(std::int64_t steps);
  /// Keeps as much of `cause` as `train/divergence` holds.
  void mark_diverged(std::string_view cause);
  /// Ends the writing, and gives the file its checksum as it is.
  void seal();
  /// Or replaces it with a compressed copy that has one. If that fails, the file stays as it was.
  void compress(int threads);

 private:
  Schema schema_;
  Attributes attributes_;
  StagedFile staged_;
  File file_;
};

}  // namespace switchyard
