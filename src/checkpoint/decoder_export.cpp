#include "checkpoint/folder_plan.h"
#include "core/error.h"
#include "formats/tokenizer.h"

namespace switchyard {
namespace {

ConfigChanges changes_of(const SavedModel& saved) {
  const Settings& s = saved.settings();
  const GateRule& gate = s.routing.gate;
  const Architecture model = saved.architecture();
  const AttentionShape& attention = model.blocks.front().attention.front();
  return {s.model.experts,
          s.model.shared_experts,
          gate.top_k,
          gate.expert_groups,
          gate.groups_kept,
          attention.kv_heads,
          gate.weighting.scale,
          model.scales.norm_epsilon,
          attention.rope.base,
          gate.weighting.normalize != Normalize::none,
          model.tied_embeddings,
          saved.file().is_bf16()};
}

/// The config that is to be written, read as any other, must give this very model.
void check_says_the_same(const SavedModel& saved, const ReleasedConfig& config) {
  Settings ours = saved.settings();
  const Settings theirs = settings_of(config, saved.file().name());
  // Without drops, weights are the same whenever they are normalised. One expert's is always 1.
  Normalize& normalize = ours.routing.gate.weighting.normalize;
  if (normalize == Normalize::after) normalize = Normalize::before;
  if (saved.is_dense() && config.family == "llama") normalize = Normalize::none;
  std::vector<const char*> keys = {
      "model.experts",       "model.shared_experts",  "model.moe_every",
      "model.dense_blocks",  "model.layers",          "routing.top_k",
      "routing.score",       "routing.normalize",     "routing.scale",
      "routing.weight_on",   "routing.expert_groups", "routing.groups_kept",
      "routing.group_score", "routing.rule",          "routing.locality",
      "model.zero_experts",  "execute.expert_latent"};
  keys.insert(keys.end(), kArithmeticKeys.begin(), kArithmeticKeys.end());
  for (const char* key : keys) {
    if (value_of(ours, key) == value_of(theirs, key)) continue;
    refuse("{}: has {} = {}, but as a {} of transformers it would have {}", saved.file().name(),
           key, value_of(ours, key), config.family,
           value_of(theirs, key).empty() ? "none" : value_of(theirs, key));
  }
  if (saved.file().has_group(kBias) == config.names.router_bias.empty() ||
      !saved.file().domains().empty()) {
    refuse("{}: routes with a bias or by domain, which a {} of transformers cannot",
           saved.file().name(), config.family);
  }
}

}  // namespace

FolderPlan plan_decoder_folder(const SavedModel& saved) {
  const ModelFile& file = saved.file();
  if (file.origin().empty()) {
    refuse(
        "{}: has model.architecture = decoder, and was trained from scratch; only a T5, or a model "
        "that came from a Hugging Face folder, can be exported",
        file.name());
  }
  FolderPlan plan{{}, {}, file.origin()};
  std::string& text = plan.files.at("config.json");
  const std::string origin = file.name() + " (its config.json)";
  text = changed_config(text, origin, changes_of(saved));
  const ReleasedConfig config = parse_released_config(text, origin);
  check_says_the_same(saved, config);

  std::vector<FolderMatrix> matrices;
  for_each_decoder_matrix(saved.architecture(), config.names,
                          [&](const FolderMatrix& m) { matrices.push_back(m); });
  plan.family = config.family;
  plan.tensors = plan_tensors(saved, matrices);
  plan.files[tokenizer_file_name(file.tokenizer())] = file.tokenizer();
  return plan;
}

}  // namespace switchyard
