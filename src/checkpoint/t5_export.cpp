#include "checkpoint/folder_plan.h"
#include "core/error.h"
#include "formats/tokenizer.h"
#include "released/t5_tensors.h"

namespace switchyard {
namespace {

void check_expressible(const SavedModel& saved) {
  const Settings& s = saved.settings();
  const auto refuse_key = [&](const char* key, const std::string& theirs) {
    refuse("{}: has {} = {}, but the T5 and Switch of transformers have only {}",
           saved.file().name(), key, value_of(s, key), theirs);
  };
  for (const char* key : kArithmeticKeys) {
    if (!is_default(s, key)) refuse_key(key, "the default");
  }
  for (const char* key : {"routing.top_k", "routing.score", "routing.scale", "routing.weight_on",
                          "routing.expert_groups", "model.shared_experts", "routing.rule",
                          "routing.locality", "model.zero_experts", "execute.expert_latent"}) {
    if (!is_default(s, key)) refuse_key(key, value_of(Settings(), key));
  }
  if (saved.spec().architecture.dense_layers() > 0 && s.model.dense_d_ff != s.model.d_ff)
    refuse_key("model.dense_d_ff", "model.d_ff");
  if (saved.is_dense()) return;
  if (!is_default(s, "routing.normalize")) refuse_key("routing.normalize", "none");
  if (!is_default(s, "model.activation")) refuse_key("model.activation", "relu in experts");
  if (saved.file().has_group(kBias) || !saved.file().domains().empty()) {
    refuse("{}: routes with a bias or by domain, which the Switch of transformers cannot",
           saved.file().name());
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

FolderPlan plan_t5_folder(const SavedModel& saved) {
  check_expressible(saved);
  const ModelSpec spec = saved.spec();
  std::vector<FolderMatrix> matrices;
  for_each_t5_matrix(spec.architecture, !saved.is_dense(),
                     [&](const FolderMatrix& m) { matrices.push_back(m); });
  const std::string& tokenizer = saved.file().tokenizer();
  FolderPlan plan{saved.is_dense() ? "T5" : "Switch Transformers",
                  plan_tensors(saved, matrices),
                  {{"config.json", config_text(spec, saved.settings().model, saved.is_dense())},
                   {tokenizer_file_name(tokenizer), tokenizer}}};

  // Since transformers 5, an untied Switch does not share its embedding between its sides either.
  if (spec.architecture.encoder_embedding ||
      (!saved.is_dense() && !spec.architecture.tied_embeddings)) {
    PlannedTensor copy = plan.tensors.front();
    copy.name = kDecoderTensor;
    plan.tensors.push_back(copy);
    copy.name = kEncoderTensor;
    if (!spec.architecture.encoder_embedding) plan.tensors.push_back(copy);
  }

  const auto specials = read_tokenizer(tokenizer, saved.file().name())->specials();
  if (plan.files.contains(kTokenizerJsonFile)) return plan;
  if (specials.pad == 0 && specials.end == 1 && specials.unknown == 2) {
    plan.files["tokenizer_config.json"] =
        "{\"tokenizer_class\": \"T5Tokenizer\", \"extra_ids\": 100}\n";
  } else {
    plan.remark =
        ". Its tokenizer is not T5's, so read spiece.model with sentencepiece, not with "
        "AutoTokenizer";
  }
  return plan;
}

}  // namespace switchyard
