#pragma once

// Between a model in memory and a checkpoint.

#include <memory>

#include "checkpoint/model_file.h"
#include "model/transformer.h"
#include "store/checkpoint.h"
#include "store/corpus.h"

namespace switchyard {

/// The experts that each MoE layer keeps, in ascending order. All keep equally many.
using Subset = std::vector<std::vector<ExpertId>>;

/// The model of a checkpoint or a Hugging Face folder, whole or cut down to a subset.
class SavedModel {
 public:
  explicit SavedModel(const Input& input);
  /// Of a whole model. Its experts are numbered anew, and are no longer in groups.
  [[nodiscard]] SavedModel cut_to(Subset subset) const;

  [[nodiscard]] const ModelFile& file() const { return *file_; }
  /// Those of its training run, but with the widths that really ran in `[model]`. A released model
  /// has lengths that do not depend on any run.
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] Architecture architecture() const {
    return executed_architecture(settings_, file_->vocabulary());
  }
  [[nodiscard]] ModelSpec spec() const {
    return model_spec(settings_, layer_spec(settings_, 1), file_->vocabulary());
  }
  [[nodiscard]] bool is_dense() const { return stored_experts_ == 1; }

  /// The most tokens that it sees at once. That limits only a decoder that was trained from
  /// scratch.
  [[nodiscard]] std::int64_t window() const;
  /// The tokens that a released model was made for; INT32_MAX for any other.
  [[nodiscard]] std::int32_t context() const { return context_; }
  /// Those after which generation stops.
  [[nodiscard]] std::vector<std::int32_t> end_tokens() const;

  /// What ends the target of a pair, in a decoder-only model.
  [[nodiscard]] std::optional<std::int32_t> pair_end() const;

  /// A note, if this program's router of that name is not the one that it was trained with.
  [[nodiscard]] std::optional<std::string> router_change() const;

  /// `spec`, for a model that takes these weights and does not learn.
  [[nodiscard]] ModelSpec to_run(ModelSpec spec) const;

  /// Refuses a tokenizer with ids that the model lacks.
  void check_pieces(std::int32_t pieces) const;
  /// Refuses a corpus whose token ids mean something else.
  void check_tokenizer(const Corpus& corpus) const;
  /// Each rank reads its own experts. A dense model's feed-forward layers go into every expert of
  /// their blocks, and new routers keep their seeded weights, as do the layers of a dense model
  /// that replace a sparse one's experts.
  void load_weights(Transformer& model) const;
  /// A part of that.
  void load_router_memories(Transformer& model) const;
  /// By the experts' numbers in the subset.
  [[nodiscard]] StoredMatrix read(std::string_view group, std::int32_t layer, ExpertId expert,
                                  std::int64_t size) const;
  void load_state(const Transformer& model, const Updater& updater) const;
  /// For text whose domains have these names. Refuses one that it has no experts for.
  [[nodiscard]] std::vector<float> domain_mask(std::span<const std::string> domains) const;

 private:
  [[nodiscard]] StoredMatrix upcycled(const Architecture& model, const WeightSet& set) const;
  [[nodiscard]] bool has_other_experts_than(const ModelSpec& spec) const;
  [[nodiscard]] bool lacks_routers_of(const ModelSpec& spec) const;
  /// A matrix with a column for each expert.
  [[nodiscard]] std::vector<float> by_expert(std::string_view group, std::int32_t layer,
                                             std::int64_t rows) const;

  std::shared_ptr<const ModelFile> file_;
  Settings settings_;
  std::int32_t stored_experts_, context_;
  Subset subset_;  ///< empty if it is whole
};

/// The file itself or, if it is a result, the checkpoint that its run wrote.
[[nodiscard]] std::filesystem::path checkpoint_named(const std::filesystem::path& path);
/// The same for a command's operand. A name on Hugging Face is refused with its download command.
[[nodiscard]] Input model_named(const std::filesystem::path& path);

/// Refuses a sequence beyond `model.max_length`. `what` begins the message.
void check_length(const Settings& settings, std::int64_t tokens, const std::string& what);

}  // namespace switchyard
