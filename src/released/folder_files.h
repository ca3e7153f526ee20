#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace switchyard {

/// The small files of the Hugging Face folder that a decoder-only model came from, by name. Its
/// checkpoints carry them, so that it can go back. They are only ever copied: none is run.
struct FolderFiles : std::map<std::string, std::string> {
  [[nodiscard]] static FolderFiles read(const std::filesystem::path& folder);
  /// `where` names it in messages. An empty text gives no files.
  [[nodiscard]] static FolderFiles parse(std::string_view json, const std::string& where);
  [[nodiscard]] static bool has_place_for(const std::string& name);

  /// Empty if there are none.
  [[nodiscard]] std::string json() const;
  /// The tokens after which generation stops.
  [[nodiscard]] std::vector<std::int32_t> end_tokens(const std::string& where) const;
  /// The tokens that the model was made for; INT32_MAX if its config does not say.
  [[nodiscard]] std::int32_t context(const std::string& where) const;
};

/// What pruning, upcycling or training may have changed in a model.
struct ConfigChanges {
  std::int32_t experts, shared_experts, top_k, expert_groups, groups_kept, kv_heads;
  double scale, norm_epsilon, rope_base;
  bool normalizes, tied_embeddings, bf16;
};

/// A folder's config.json with those changes. An upcycled Llama becomes a Mixtral.
[[nodiscard]] std::string changed_config(std::string_view text, const std::string& where,
                                         const ConfigChanges& changes);

}  // namespace switchyard
