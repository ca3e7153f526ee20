#pragma once

#include <memory>

#include "config/specs.h"
#include "released/folder_files.h"
#include "released/released_config.h"
#include "store/input.h"

namespace switchyard {

// Names within a checkpoint.
inline constexpr const char* kValue = "value";
inline constexpr const char* kBias = "router_bias";
inline constexpr const char* kPartState = "state_of_";  ///< and then the name of a router's part
inline constexpr const char* kDomainMask = "domain_bars";
inline constexpr const char* kBf16Attribute = "bf16_weights";

/// A matrix as a file has it.
struct StoredMatrix {
  std::vector<float> values;
  std::int64_t row_width = 0;  ///< above 0, it is [outputs, inputs], with so many inputs

  /// [inputs, outputs]
  [[nodiscard]] std::vector<float> by_input() &&;
};

/// A checkpoint or a Hugging Face folder, as groups of matrices by a checkpoint's names.
class ModelFile {
 public:
  ModelFile(const ModelFile&) = delete;
  ModelFile& operator=(const ModelFile&) = delete;
  virtual ~ModelFile() = default;

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Of its training run, or from its config.
  [[nodiscard]] const Settings& settings() const { return settings_; }
  /// The updates that the weights have had here.
  [[nodiscard]] std::int64_t step() const { return step_; }
  [[nodiscard]] std::int32_t vocabulary() const { return vocabulary_; }
  /// The bytes of its file.
  [[nodiscard]] const std::string& tokenizer() const { return tokenizer_; }
  /// Those that decide its routing; none, if they do not.
  [[nodiscard]] const std::vector<std::string>& domains() const { return domains_; }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  /// None unless it is, or comes from, a released decoder-only model.
  [[nodiscard]] const FolderFiles& origin() const { return origin_; }
  /// Whether bf16 holds all of its weights exactly, the routers' apart.
  [[nodiscard]] bool is_bf16() const { return bf16_; }

  /// If so, several threads may `read` at once.
  [[nodiscard]] virtual bool is_folder() const = 0;
  /// Of the groups that a model may lack.
  [[nodiscard]] virtual bool has_group(std::string_view group) const = 0;
  /// By name of a router's part: its state in one layer.
  [[nodiscard]] virtual std::map<std::string, RouterMemory::State> part_states(
      std::int32_t /*layer*/) const {
    return {};
  }
  /// One matrix, which must have `size` values, all finite.
  [[nodiscard]] virtual StoredMatrix read(std::string_view group, std::string_view dataset,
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
  FolderFiles origin_;
  bool bf16_ = false;
};

[[nodiscard]] std::shared_ptr<const ModelFile> open_checkpoint(const Input& input);
[[nodiscard]] std::shared_ptr<const ModelFile> open_model_folder(
    const std::filesystem::path& folder);

/// As if a run had trained the model that it describes.
[[nodiscard]] Settings settings_of(const ReleasedConfig& config, const std::string& origin);

}  // namespace switchyard
