#include "checkpoint/model_export.h"

#include <fnmatch.h>

#include "checkpoint/folder_checksums.h"
#include "core/error.h"
#include "core/ledger.h"
#include "families/model_config.h"
#include "families/t5_tensors.h"
#include "formats/tensor_folder.h"
#include "formats/tokenizer.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

void check_expressible(const SavedModel& saved) {
  const Settings& s = saved.settings();
  const auto refuse_key = [&](const char* key, const std::string& theirs) {
    refuse("{}: has {} = {}, but the T5 and Switch of transformers have only {}",
           saved.file().name(), key, value_of(s, key), theirs);
  };
  if (s.model.kind != ModelKind::t5) refuse_key("model.architecture", "t5");
  for (const char* key : {"routing.top_k", "routing.score", "routing.scale", "routing.weight_on",
                          "routing.expert_groups", "model.shared_experts"}) {
    if (!is_default(s, key)) refuse_key(key, value_of(Settings(), key));
  }
  if (saved.spec().architecture.dense_layers() > 0 && s.model.dense_d_ff != s.model.d_ff)
    refuse_key("model.dense_d_ff", "model.d_ff");
  if (saved.is_dense()) return;
  if (!is_default(s, "routing.normalize")) refuse_key("routing.normalize", "none");
  if (!is_default(s, "model.activation")) refuse_key("model.activation", "relu in experts");
  if (saved.file().has_group(ModelFile::kBias) || !saved.file().domains().empty()) {
    refuse("{}: routes with a bias or by domain, which the Switch of transformers cannot",
           saved.file().name());
  }
}

/// A folder is replaced only if it holds nothing but what this would write.
void check_folder(const fs::path& folder, bool replace) {
  if (!exists(folder)) return;
  if (!is_directory(folder)) refuse("{} is not a folder; name another with -o", folder.string());
  if (equivalent(folder, fs::current_path()))
    refuse("{} is the working folder; name a new one with -o", folder.string());
  constexpr std::array kNames = {
      "config.json",       "tokenizer_config.json",        kTokenizerFile,
      "model.safetensors", "model.safetensors.index.json", R"(model-?????-of-?????.safetensors)",
      kFolderChecksums};
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    const bool ours = std::ranges::any_of(
        kNames, [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; });
    if (!ours || entry.is_directory())
      refuse("{} holds {}, which would be lost; name another with -o", folder.string(), name);
    claim_output(entry.path());
    if (!replace) refuse_existing(folder);
  }
}

std::string config_text(const ModelSpec& spec, const Settings::Model& m, bool dense) {
  const Architecture& model = spec.architecture;
  std::vector<std::string> lines;
  const auto add = [&](const char* key, const auto& value) {
    lines.push_back(fmt::format("  \"{}\": {}", key, value));
  };
  add("architectures", dense ? R"(["T5ForConditionalGeneration"])"
                             : R"(["SwitchTransformersForConditionalGeneration"])");
  add("model_type", dense ? R"("t5")" : R"("switch_transformers")");
  add("is_encoder_decoder", true);
  add("vocab_size", spec.architecture.vocabulary);
  add("d_model", spec.layer.shape.d_model);
  add("d_ff", spec.layer.shape.d_ff);
  add("d_kv", m.head_width);
  add("num_heads", m.heads);
  add("num_layers", model.depth(Side::encoder));
  add("num_decoder_layers", model.depth(Side::decoder));
  add("relative_attention_num_buckets", spec.architecture.buckets.count);
  add("relative_attention_max_distance", spec.architecture.buckets.max_distance);
  add("tie_word_embeddings", spec.architecture.tied_embeddings);
  add("dropout_rate", "0.0");
  add("decoder_start_token_id", spec.start_token);
  add("pad_token_id", spec.start_token);
  add("eos_token_id", spec.end_token);
  if (dense) {
    constexpr std::array kNames = {R"("relu")", R"("gated-gelu")", R"("gated-silu")"};
    add("feed_forward_proj", kNames[static_cast<int>(spec.layer.shape.activation)]);
  } else {
    const std::int32_t in_encoder = model.moe_layers_before(model.first(Side::decoder));
    add("num_experts", spec.layer.shape.experts);
    add("num_sparse_encoder_layers", in_encoder);
    add("num_sparse_decoder_layers", model.moe_layers() - in_encoder);
    add("encoder_sparse_step", m.moe_every);
    add("decoder_sparse_step", m.decoder_moe_every > 0 ? m.decoder_moe_every : m.moe_every);
    add("expert_capacity", kAmpleCapacity);  // nothing drops, as in validation
  }
  return "{\n" + joined(lines, ",\n") + "\n}\n";
}

}  // namespace

std::string export_model(const SavedModel& saved, const fs::path& folder, bool replace,
                         double shard_bytes) {
  check_expressible(saved);
  check_folder(folder, replace);
  const ModelSpec spec = saved.spec();
  std::vector<PlannedTensor> tensors;
  for_each_t5_matrix(spec.architecture, !saved.is_dense(), [&](const T5Matrix& m) {
    for (std::size_t i = 0; i < m.names.size(); ++i) {
      tensors.push_back({m.names[i], m.shape, [&saved, m, i] {
                           return m.extract(i, saved.file().matrix(m.group, ModelFile::kValue,
                                                                   m.layer, m.expert, m.size()));
                         }});
    }
  });

  // Since transformers 5, an untied Switch does not share its embedding between its sides either.
  if (spec.architecture.encoder_embedding ||
      (!saved.is_dense() && !spec.architecture.tied_embeddings)) {
    PlannedTensor copy = tensors.front();
    copy.name = kDecoderTensor;
    tensors.push_back(copy);
    copy.name = kEncoderTensor;
    if (!spec.architecture.encoder_embedding) tensors.push_back(copy);
  }

  const fs::path target = fs::weakly_canonical(fs::absolute(folder / "name")).parent_path();
  check_output(target / "config.json", true, 4 * count_parameters(spec.architecture).total(),
               "export a smaller model");
  remove_abandoned(target);
  StagedFile staged(target);
  fs::create_directory(staged.path());
  const std::int64_t files = write_tensor_folder(staged.path(), tensors, shard_bytes);
  write_text(staged.path() / "config.json",
             config_text(spec, saved.settings().model, saved.is_dense()), false);
  write_text(staged.path() / kTokenizerFile, saved.file().tokenizer(), false);
  const auto specials = Tokenizer(saved.file().tokenizer(), saved.file().name()).specials();
  const bool like_t5 = specials.pad == 0 && specials.end == 1 && specials.unknown == 2;
  if (like_t5) {
    write_text(staged.path() / "tokenizer_config.json",
               "{\"tokenizer_class\": \"T5Tokenizer\", \"extra_ids\": 100}\n", false);
  }
  write_folder_checksums(staged.path());
  check_folder(target, replace);
  fs::remove_all(target);
  staged.commit(true);
  return fmt::format(
      "{} with {} parameters, in {}{}", saved.is_dense() ? "T5" : "Switch Transformers",
      format_count(count_parameters(spec.architecture).total()), counted(files, "safetensors file"),
      like_t5 ? ""
              : ". Its tokenizer is not T5's, so read spiece.model with "
                "sentencepiece, not with AutoTokenizer");
}

}  // namespace switchyard
