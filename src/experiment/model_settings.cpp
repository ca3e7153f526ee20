#include "experiment/model_settings.h"

#include "core/blocks.h"
#include "core/error.h"
#include "experiment/checks.h"
#include "experiment/model_shape.h"
#include "experiment/t5_settings.h"

namespace switchyard {
namespace {

/// Takes a model's values for those of the keys that nothing has set.
void inherit(Experiment& x, const Settings& theirs, const std::string& where,
             std::initializer_list<const char*> keys) {
  for (const std::string key : keys) {
    const Setting& setting = find_setting(key, "switchyard");
    const auto value = setting.get(theirs);
    if (x.places.contains(key) || !value) continue;
    setting.codec.read(*value, x.settings);
    x.places[key] = where;
    x.derived.push_back(key);
  }
}

void derive_attention(Experiment& x) {
  Settings::Model& m = x.settings.model;
  const std::int32_t d = x.settings.execute.d_model;
  const AttentionShape shape = attention_of(m, d);
  x.derive("model.heads", m.heads, shape.heads);
  if (m.head_width == 0) {
    require_divisor(x, "model.heads", m.heads, d == m.d_model ? "model.d_model" : "execute.d_model",
                    d);
  }
  x.derive("model.head_width", m.head_width, shape.head_width);
  if (shape.is_latent()) {
    x.derive("model.rope_width", m.rope_width, shape.rope_width);
    x.derive("model.value_width", m.value_width, shape.value_width);
  }
  check_attention(x, shape);
}

/// Of a decoder's first so many blocks.
std::int32_t moe_layers_among(std::int32_t blocks, const Settings::Model& m) {
  const MoePattern pattern = decoder_pattern(blocks / m.moe_every + 1, m.moe_every, m.dense_blocks);
  return static_cast<std::int32_t>(std::count(pattern.begin(), pattern.begin() + blocks, true));
}

void inherit_routing(Experiment& x, const SavedModel& saved) {
  inherit(x, saved.settings(), saved.file().name(),
          {"model.experts",
           "model.layers",
           "model.moe_every",
           "model.decoder_moe_every",
           "model.dense_blocks",
           "routing.top_k",
           "routing.score",
           "routing.normalize",
           "routing.scale",
           "routing.weight_on",
           "routing.expert_groups",
           "routing.groups_kept",
           "routing.second_threshold",
           "routing.reroute_rounds",
           "routing.group_score",
           "model.zero_experts",
           "routing.rule",
           "routing.top_p",
           "routing.max_k",
           "routing.locality"});
  for (const auto& setting : saved.settings().routing.gate.settings)
    inherit(x, saved.settings(), saved.file().name(), {(kRouterSection + setting.first).c_str()});
  // Having no dense blocks is a shape too, which a preset's must not replace.
  x.places.emplace("model.dense_blocks", saved.file().name());
}

void derive_training(Experiment& x, bool tunes_a_release) {
  Settings& s = x.settings;
  x.derive("execute.backward", s.execute.backward, true);
  s.execute.backward = true;
  OptimizerSpec& optimizer = s.train.optimizer;
  if (s.corrupts_spans())
    x.derive("train.optimizer", optimizer.optimizer, kernels::Optimizer::adafactor);
  const bool adafactor = optimizer.optimizer == kernels::Optimizer::adafactor;
  if (tunes_a_release) {
    x.derive("train.learning_rate", optimizer.schedule.peak, adafactor ? 1e-4 : 1e-5);
  } else if (adafactor) {
    x.derive("train.learning_rate", optimizer.schedule.peak, 0.05);
  }
  if (optimizer.schedule.ends())
    x.derive("train.decay_steps", optimizer.schedule.decay_steps, s.steps);
  x.derive("whole.optimizer", s.whole.layout.optimizer,
           adafactor ? Optimizer::adafactor : Optimizer::adam);
}

}  // namespace

bool is_dense_student(const Experiment& x, const SavedModel& saved) {
  return x.settings.mode == Mode::train && x.places.contains("model.experts") &&
         x.settings.model.experts == 1 && !saved.is_dense();
}

void inherit_gate(Experiment& x, const SavedModel& saved) {
  const std::string& name = saved.file().name();
  if (is_dense_student(x, saved)) {
    inherit(x, Settings(), name,
            {"routing.top_k", "routing.score", "routing.normalize", "routing.scale",
             "routing.expert_groups", "routing.groups_kept", "routing.rule", "routing.locality",
             "model.zero_experts", "execute.expert_latent"});
  }
  // A dense model may be upcycled to the experts of a preset or a config.
  if (x.settings.mode != Mode::train || !saved.is_dense()) inherit_routing(x, saved);
  // Further training is a new experiment, which may balance in another way.
  if (x.settings.mode != Mode::train)
    inherit(x, saved.settings(), name, {"balance.method", "balance.scope", "balance.weight"});
  inherit(x, saved.settings(), name, {"model.architecture"});
  if (!saved.spec().has_encoder()) return;
  inherit(x, saved.settings(), name,
          {"model.encoder_blocks", "model.decoder_blocks", "model.position_buckets",
           "model.position_distance", "model.start_token", "model.end_token",
           "model.encoder_embedding", "batch.noise_density", "batch.mean_span"});
}

void inherit_shape(Experiment& x, const SavedModel& saved) {
  const std::string& name = saved.file().name();
  inherit_routing(x, saved);
  Settings theirs = saved.settings();
  theirs.batch.sequence_length =
      largest_divisor(x.settings.batch.tokens_per_device, theirs.batch.sequence_length);
  inherit(x, theirs, name,
          {"model.d_model", "model.d_ff", "model.shared_experts", "model.activation",
           "batch.sequence_length", "whole.tied_embeddings"});
  if (!is_dense_student(x, saved)) inherit(x, theirs, name, {"model.expert_latent"});
  if (x.settings.has_model()) inherit(x, theirs, name, {"execute.expert_latent"});
  // As a gate it lends its attention to the full model, unless another is described.
  const bool lends_attention =
      x.settings.model.d_model == theirs.execute.d_model &&
      std::ranges::none_of(kWidthKeys, [&](const char* key) { return x.places.contains(key); });
  if (x.settings.has_model() || lends_attention)
    inherit(x, theirs, name,
            {"model.heads", "model.head_width", "model.kv_heads", "model.query_rank",
             "model.kv_rank", "model.rope_width", "model.value_width"});
  if (x.settings.has_model() && saved.spec().architecture.dense_layers() > 0)
    inherit(x, theirs, name, {"model.dense_d_ff"});
  for (const char* key : kArithmeticKeys) {
    if (x.settings.has_model() && !is_default(theirs, key)) inherit(x, theirs, name, {key});
  }
}

void derive_model(Experiment& x, const SavedModel* saved) {
  Settings& s = x.settings;
  const Corpus corpus(x.inputs.at("batch.corpus"));
  x.domains = corpus.domains();
  x.vocabulary = saved != nullptr
                     ? saved->file().vocabulary()
                     : corpus.vocabulary() + (s.corrupts_spans() ? Marks::kSentinels : 0);
  x.has_pairs = corpus.has_pairs();
  if (x.has_pairs && s.corrupts_spans()) {
    x.derive("batch.target_length", s.batch.target_length,
             static_cast<std::int32_t>(
                 std::min<std::int64_t>(corpus.longest_target() + 1, s.batch.sequence_length)));
  } else if (s.batch.target_length > 0) {
    refuse("{} is for T5 on a corpus of pairs; leave it out", x.cite("batch.target_length"));
  }
  if (saved != nullptr) x.pair_end = saved->pair_end();
  if (s.corrupts_spans()) {
    derive_t5(x, corpus, saved == nullptr);
  } else if (saved != nullptr && s.mode == Mode::train) {
    x.derive_anew("model.layers", s.model.layers,
                  std::max(1, moe_layers_among(saved->architecture().depth(), s.model)));
  }
  if (has_too_many_blocks(s.model)) {
    refuse("{}, with model.layers = {}, passes the limit of {}",
           x.cite(s.model.moe_every > 1 ? "model.moe_every" : "model.dense_blocks"), s.model.layers,
           counted(kMaxBlocks, "block"));
  }
  if (s.has_model()) {
    derive_attention(x);
    x.derive("model.dense_d_ff", s.model.dense_d_ff, s.execute.d_ff);
  }
  if (s.mode == Mode::train)
    derive_training(x, saved != nullptr && !saved->file().origin().empty());
}

}  // namespace switchyard
