#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "store/file.h"

namespace switchyard {

/// A model, and perhaps its optimiser's state. Each kind of matrix is a group, whose dataset
/// `value` is [layer, expert, input, output].
class Checkpoint : public File {
 public:
  explicit Checkpoint(const Input& input);

  /// The updates that the weights have had.
  [[nodiscard]] std::int64_t step() const { return step_; }
  [[nodiscard]] std::int32_t vocabulary() const { return vocabulary_; }
  /// The bytes of its file.
  [[nodiscard]] std::string tokenizer() const { return read_bytes("tokenizer"); }

  /// Of a model that came from a Hugging Face folder: that folder's small files, as JSON. Or empty.
  [[nodiscard]] std::string origin() const { return has("origin") ? read_bytes("origin") : ""; }

  [[nodiscard]] bool has_group(std::string_view group) const { return has(std::string(group)); }
  /// One matrix, which must have `size` values, all finite.
  [[nodiscard]] std::vector<float> matrix(std::string_view group, std::string_view dataset,
                                          std::int64_t layer, std::int64_t expert,
                                          std::int64_t size) const;

 private:
  std::int64_t step_;
  std::int32_t vocabulary_;
};

/// The layout of one group.
struct CheckpointGroup {
  /// A dataset beside `value`. It lacks the input or the output axis where it has one row or
  /// column.
  struct State {
    std::string_view name;
    std::int64_t rows, columns;
  };

  std::string name;
  std::int64_t layers, experts, inputs, outputs;
  std::vector<State> states = {};
  std::vector<std::string> input_labels = {};
};

/// Writes a checkpoint that appears whole and on the disk, or not at all.
class CheckpointWriter {
 public:
  CheckpointWriter(const std::filesystem::path& path, std::span<const CheckpointGroup> groups,
                   Attributes attributes, const std::string& tokenizer, const std::string& origin);

  void write(std::string_view group, std::string_view dataset, std::int64_t layer,
             std::int64_t expert, std::span<const float> values);
  void commit(bool replace);

 private:
  StagedFile staged_;
  File file_;
  std::int64_t unwritten_ = 0;  ///< matrices, which would read as zeros
};

/// Where a training run keeps its checkpoint: run.ckpt beside run.h5.
[[nodiscard]] std::filesystem::path checkpoint_beside(const std::filesystem::path& result);

}  // namespace switchyard
