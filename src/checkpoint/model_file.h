#pragma once

#include <memory>

#include "config/specs.h"
#include "store/input.h"

namespace switchyard {

/// A checkpoint or a Hugging Face folder, as groups of matrices by a checkpoint's names.
class ModelFile {
 public:
  static constexpr const char* kValue = "value";
  static constexpr const char* kBias = "router_bias";
  static constexpr const char* kDomainMask = "domain_bars";

  ModelFile(const ModelFile&) = delete;
  ModelFile& operator=(const ModelFile&) = delete;
  virtual ~ModelFile() = default;

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Of its training run, or from its config.
  [[nodiscard]] const Settings& settings() const { return settings_; }
  /// The updates that the weights have had here.
  [[nodiscard]] std::int64_t step() const { return step_; }
  [[nodiscard]] std::int32_t vocabulary() const { return vocabulary_; }
  /// The SentencePiece model.
  [[nodiscard]] const std::string& tokenizer() const { return tokenizer_; }
  /// Those that decide its routing; none, if they do not.
  [[nodiscard]] const std::vector<std::string>& domains() const { return domains_; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

  /// Of the groups that a model may lack.
  [[nodiscard]] virtual bool has_group(std::string_view group) const = 0;
  /// Reads one matrix, [inputs, outputs], which must have `size` values, all finite.
  [[nodiscard]] virtual std::vector<float> matrix(std::string_view group, std::string_view dataset,
                                                  std::int32_t layer, std::int32_t expert,
                                                  std::int64_t size) const = 0;

 protected:
  explicit ModelFile(std::string name) : name_(std::move(name)) {}

  std::string name_;
  Settings settings_;
  std::int64_t step_ = 0;
  std::int32_t vocabulary_ = 0;
  std::string tokenizer_;
  std::vector<std::string> domains_, notes_;
};

[[nodiscard]] std::shared_ptr<const ModelFile> open_model_folder(
    const std::filesystem::path& folder);

}  // namespace switchyard
