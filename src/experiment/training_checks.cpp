#include "experiment/training_checks.h"

#include "checkpoint/saved_model.h"
#include "core/error.h"
#include "experiment/checks.h"
#include "experiment/model_settings.h"
#include "experiment/t5_settings.h"
#include "store/trace.h"

namespace switchyard {
namespace {

void check_same(const Experiment& x, const SavedModel& saved, const std::string& key,
                const std::string& cited) {
  const std::string theirs = value_of(saved.settings(), key);
  if (value_of(x.settings, key) == theirs) return;
  const std::string& wrong = x.places.contains(key) ? key : cited;
  if (theirs.empty()) refuse("{}, but {} has none; leave it out", x.cite(key), saved.file().name());
  refuse("{}, but {} has {}; leave it out, or use --set {}={}", x.cite(wrong), saved.file().name(),
         theirs, wrong, theirs);
}

void check_blocks(const Experiment& x, const SavedModel& saved) {
  saved.check_tokenizer(Corpus(x.inputs.at("batch.corpus")));
  check_same(x, saved, "model.architecture", "model.architecture");
  if (!x.settings.corrupts_spans()) return;
  for (const char* key : {"model.encoder_blocks", "model.decoder_blocks", "model.position_buckets",
                          "model.position_distance", "model.encoder_embedding"})
    check_same(x, saved, key, key);
}

void check_experts(const Experiment& x, const SavedModel& saved) {
  for (const char* key : {"model.experts", "model.zero_experts", "execute.expert_latent"}) {
    const bool matters = x.settings.has_model() || std::string_view(key).starts_with("model.");
    if (matters && !is_dense_student(x, saved)) check_same(x, saved, key, key);
  }
  for (const char* key : {"model.moe_every", "model.decoder_moe_every", "model.dense_blocks"})
    check_same(x, saved, key, key);
}

/// A dense model's feed-forward layers may become MoE layers, or stay dense, in any block.
void check_upcycling(const Experiment& x, const SavedModel& saved) {
  const Settings::Model& m = x.settings.model;
  const Architecture theirs = saved.architecture();
  check_same(x, saved, "execute.expert_latent", "model.expert_latent");
  if (const std::int64_t depth = std::ssize(blocks_of(m));
      depth != theirs.depth() && !m.dense_blocks.empty()) {
    refuse("{} and model.layers = {} make {}, but {} has {}; change one of them",
           x.cite("model.dense_blocks"), m.layers, counted(depth, "block"), saved.file().name(),
           theirs.depth());
  } else if (depth != theirs.depth()) {
    refuse("{}, times model.layers = {}, must make the {} of {}", x.cite("model.moe_every"),
           m.layers, counted(theirs.depth(), "block"), saved.file().name());
  }
  if (m.moe_every == saved.settings().model.moe_every &&
      m.decoder_moe_every == saved.settings().model.decoder_moe_every &&
      m.dense_blocks == saved.settings().model.dense_blocks)
    return;
  if (m.dense_d_ff != x.settings.execute.d_ff || m.shared_experts > 0) {
    refuse("{}, but the blocks of {} are not alike, so its experts must stay where they are",
           x.cite("model.moe_every"), saved.file().name());
  }
}

/// Of a model whose weights come from a file.
void check_weights(const Experiment& x, const SavedModel& saved) {
  check_blocks(x, saved);
  check_same(x, saved, "execute.d_model", "model.d_model");
  if (!is_dense_student(x, saved) || x.settings.model.shared_experts > 0)
    check_same(x, saved, "execute.d_ff", "model.d_ff");
  for (const char* key :
       {"model.shared_experts", "model.activation", "model.heads", "model.head_width",
        "model.query_rank", "model.kv_rank", "whole.tied_embeddings", "model.qk_norm",
        "model.attention_bias", "model.shared_gate"})
    check_same(x, saved, key, key);
  const AttentionShape ours = attention_of(x.settings.model, x.settings.execute.d_model);
  const AttentionShape theirs = attention_of(saved.settings().model, ours.d_model);
  for (const auto& [key, part] : {std::pair("model.kv_heads", &AttentionShape::kv_heads),
                                  std::pair("model.rope_width", &AttentionShape::rope_width),
                                  std::pair("model.value_width", &AttentionShape::value_width)}) {
    if (ours.*part != theirs.*part) check_same(x, saved, key, key);
  }
  if (saved.spec().architecture.dense_layers() > 0)
    check_same(x, saved, "model.dense_d_ff", "model.dense_d_ff");
  if (x.settings.mode == Mode::train && saved.is_dense()) return check_upcycling(x, saved);
  check_experts(x, saved);
  check_same(x, saved, "model.layers", "model.layers");
}

/// Pools and domains mask experts; these rules would reach for the masked ones.
void check_can_mask(const Experiment& x, const std::string& why) {
  const GateRule& gate = x.settings.routing.gate;
  if (gate.reroute_rounds > 0) {
    refuse("{} could leave the experts that {} allows; set it to 0",
           x.cite("routing.reroute_rounds"), why);
  }
  if (gate.groups_kept < gate.expert_groups) {
    refuse("{} and {} both limit a token's experts; set routing.expert_groups = 1",
           x.cite("routing.groups_kept"), why);
  }
}

void check_gate_of(const Experiment& x) {
  const Settings& s = x.settings;
  const SavedModel saved(x.inputs.at("routing.checkpoint"));
  if (s.has_model()) {
    check_weights(x, saved);
  } else {
    check_length(saved.settings(), s.batch.sequence_length, x.cite("batch.sequence_length"));
    check_blocks(x, saved);
    check_experts(x, saved);
  }
  if (s.model.layers > saved.settings().model.layers) {
    refuse("{}, but {} has only {}", x.cite("model.layers"), saved.file().name(),
           counted(saved.settings().model.layers, "MoE layer"));
  }
  const std::vector<float> mask = saved.domain_mask(x.domains);
  if (!mask.empty()) check_can_mask(x, "the checkpoint's routing by domain");
  for (std::size_t first = 0; first < mask.size(); first += s.model.experts) {
    const auto own = std::ranges::count(std::span(mask).subspan(first, s.model.experts), 0);
    if (own < s.routing.gate.top_k) {
      refuse("{}, but {} gives a domain only {}", x.cite("routing.top_k"), saved.file().name(),
             counted(own, "expert"));
    }
  }
}

void check_masking(const Experiment& x) {
  const Settings& s = x.settings;
  const GateRule& gate = s.routing.gate;
  if (gate.pool.size != 0) check_can_mask(x, "routing.pool");
  if (gate.pool.size > 0 && (gate.pool.size < gate.top_k || gate.pool.size > s.model.experts)) {
    refuse("{}, but a pool has from routing.top_k = {} to model.experts = {}",
           x.cite("routing.pool"), gate.top_k, s.model.experts);
  }
  if (s.routing.domain_steps == 0 || s.mode != Mode::train) return;
  check_can_mask(x, "routing.domain_steps");
  if (const std::int64_t needed = std::ssize(x.domains) * gate.top_k; s.model.experts < needed) {
    refuse(
        "{} needs routing.top_k = {} experts for each of the corpus's {}; raise model.experts from "
        "{} to {}",
        x.cite("routing.domain_steps"), gate.top_k, counted(std::ssize(x.domains), "domain"),
        s.model.experts, needed);
  }
}

constexpr std::array kCountedPrecisions = {"model.precision", "exchange.dispatch_precision",
                                           "exchange.combine_precision"};

/// What a sequence would be if it divided the batch.
std::int32_t usual_length(const Experiment& x) {
  const auto file =
      x.inputs.find(x.settings.mode == Mode::train ? "train.init" : "routing.checkpoint");
  return file == x.inputs.end() ? kT5Length
                                : SavedModel(file->second).settings().batch.sequence_length;
}

/// What a checkpoint brings, or fails to bring, that its new run did not ask for.
void note_start(Experiment& x) {
  const Settings& s = x.settings;
  const SavedModel saved(x.inputs.at("train.init"));
  if (saved.is_dense() && s.model.experts > 1) {
    x.notes.push_back(
        fmt::format("train.init is upcycled: {} copies of each of {}, and new routers",
                    s.model.experts, counted(s.model.layers, "feed-forward layer")));
    if (s.routing.gate.weighting.normalize == Normalize::none) {
      x.notes.emplace_back(
          "a token's weights sum to less than 1, so the upcycled model starts above its dense "
          "loss; routing.normalize = \"before\" keeps that");
    }
  } else if (is_dense_student(x, saved)) {
    x.notes.emplace_back(
        "the dense model takes all weights of train.init but the routed experts and their routers");
  } else if (saved.file().has_group("router_bias") && s.balance.method != BalanceMethod::bias &&
             !x.adapts())
    x.notes.emplace_back("the router keeps the bias of train.init, which no longer changes");
  if (!saved.file().domains().empty() && s.routing.domain_steps == 0)
    x.notes.emplace_back("train.init routed by domain, and this run does not");
  const Settings::Model costed = saved.file().settings().model;
  if (const Settings::Model& ran = saved.settings().model;
      (costed.d_model != ran.d_model || costed.d_ff != ran.d_ff) &&
      s.model.d_model == ran.d_model && s.model.d_ff == ran.d_ff) {
    x.notes.push_back(
        fmt::format("train.init was costed at {} × {}, and this run is at {} × {}; to keep those "
                    "widths, name its preset or set them in [model]",
                    costed.d_model, costed.d_ff, ran.d_model, ran.d_ff));
  }
}

}  // namespace

void check_training(const Experiment& x) {
  const Settings& s = x.settings;
  if (x.inputs.contains("routing.checkpoint")) check_gate_of(x);
  if (s.corrupts_spans()) check_t5(x);
  if (s.has_model()) check_length(s, s.batch.sequence_length, x.cite("batch.sequence_length"));
  if (s.mode == Mode::infer && s.execute.backward) {
    refuse("{}, but mode = \"infer\" has no backward pass; use mode = \"train\"",
           x.cite("execute.backward"));
  }
  if (x.scores == Scores::all) check_masking(x);
  if (s.mode != Mode::train) return;
  if (x.inputs.contains("train.init")) check_weights(x, SavedModel(x.inputs.at("train.init")));
  if (s.batch.sequence_length < 2) {
    refuse("{} leaves a token nothing to attend to; use 2 or more",
           x.cite("batch.sequence_length"));
  }
  if (const Schedule& schedule = s.train.optimizer.schedule;
      schedule.ends() && schedule.decay_steps <= schedule.warmup_steps) {
    refuse(
        "{} would end after {}, within train.warmup_steps = {}; shorten that, or raise steps or "
        "train.decay_steps",
        x.cite("train.decay"), counted(schedule.decay_steps, "step"), schedule.warmup_steps);
  }
}

void note_training(Experiment& x) {
  const Settings& s = x.settings;
  const auto note = [&](bool holds, const std::string& text) {
    if (holds) x.notes.push_back(text);
  };
  const auto idle = [&](bool holds, std::initializer_list<const char*> keys, const char* because) {
    if (holds) note_idle(x, keys, because);
  };
  const auto note_released = [&](const SavedModel& saved) {
    note(s.batch.sequence_length > saved.context(),
         fmt::format("the model was made for sequences of only {}",
                     counted(saved.context(), "token")));
    note(s.has_model() && !saved.file().origin().empty() && s.model.experts > 1 &&
             !s.capacity.dropless() && !x.was_given("capacity.factor") &&
             !x.was_given("capacity.slots"),
         fmt::format("transformers runs this model without drops, but capacity.factor is {} by "
                     "default; \"dropless\" gives the model's own output",
                     value_of(s, "capacity.factor")));
  };
  if (x.inputs.contains("routing.checkpoint")) {
    const SavedModel saved(x.inputs.at("routing.checkpoint"));
    const Settings& trained = saved.settings();
    note_released(saved);
    std::ranges::copy(saved.file().notes(), std::back_inserter(x.notes));
    note(s.routing.gate.rule != trained.routing.gate.rule,
         fmt::format("the checkpoint was trained with routing.rule = {}",
                     trained.routing.gate.rule));
    note(s.routing.gate.top_k != trained.routing.gate.top_k,
         fmt::format("the checkpoint was trained with routing.top_k = {}",
                     trained.routing.gate.top_k));
    note(s.corrupts_spans() && s.model.layers < trained.model.layers,
         "the layers left out include the decoder's, which have fewer tokens, so the full model's "
         "time is too long");
    note(s.batch.sequence_length > trained.batch.sequence_length && saved.file().origin().empty(),
         fmt::format("the checkpoint was trained on sequences of only {}",
                     counted(trained.batch.sequence_length, "token")));
  }
  if (x.inputs.contains("train.init")) {
    const SavedModel start(x.inputs.at("train.init"));
    note_released(start);
    for (const char* key : {"balance.method", "balance.scope"}) {
      note(!x.was_given(key) && !is_default(start.settings(), key),
           fmt::format("train.init was trained with {} = {}, but this run has {}", key,
                       value_of(start.settings(), key), value_of(s, key)));
    }
  }
  note((s.has_model() || s.has_trained_gate()) && !x.was_given("batch.sequence_length") &&
           s.batch.sequence_length < std::min(s.batch.tokens_per_device, usual_length(x)) / 2,
       fmt::format("sequences have only {}, since they must divide batch.tokens_per_device",
                   counted(s.batch.sequence_length, "token")));
  note(s.has_model() && std::ranges::any_of(kCountedPrecisions,
                                            [&](const char* key) {
                                              return value_of(s, key).starts_with("fp8") ||
                                                     value_of(s, key) == "fp4";
                                            }),
       "fp8 and fp4 change only the bytes and times that are counted; nothing is rounded, so the "
       "loss leaves out what that would cost");
  note_t5(x);
  idle(s.model.kv_rank == 0, {"model.rope_width", "model.value_width"},
       "without model.kv_rank attention is not latent");
  for (const char* key : kArithmeticKeys)
    idle(!s.has_model(), {key}, "the layers are in no language model");
  idle(s.model.kv_rank > 0, {"model.rope_share"}, "latent attention has model.rope_width");
  idle(s.model.rope.scaling == RopeScaling::none,
       {"model.rope_factor", "model.rope_length", "model.rope_fast_turns", "model.rope_slow_turns"},
       "model.rope_scaling is none");
  idle(s.model.shared_experts == 0, {"model.shared_gate"}, "model.shared_experts is 0");
  idle(s.uses_gpus() || s.execute.precision != kernels::Dtype::bf16, {"execute.kernels"},
       "it is for execute.precision = \"bf16\" on a CPU");
  idle(s.mode != Mode::infer, {"record.divergence"}, "mode is not infer");
  idle(!s.has_routers(), {"execute.router_precision"}, "the layers have no routers");
  const auto trace = x.inputs.find("routing.trace");
  idle(x.was_given("batch.domains") && s.routing.source != SourceName::fitted &&
           !x.inputs.contains("batch.corpus") &&
           (trace == x.inputs.end() || !Trace(trace->second).shape().has_domains),
       {"batch.domains"}, "no corpus is read, nor a trace with domains");
  if (s.mode != Mode::train) {
    constexpr const char* kIdle = "nothing learns in this mode";
    idle(true,
         {"routing.jitter", "routing.noisy", "routing.input_dropout", "routing.exploration",
          "routing.domain_steps", "capacity.eval_factor", "balance.local_weight",
          "balance.z_weight", "balance.bias_rate"},
         kIdle);
    for (const std::string& key : x.given) idle(key.starts_with("train."), {key.c_str()}, kIdle);
    idle(x.scores != Scores::all, {"routing.pool"}, "a pool needs the logits of a gate or a trace");
    note(!x.adapts() && (!is_default(s, "balance.method") || !is_default(s, "balance.scope") ||
                         !is_default(s, "balance.weight")),
         "nothing learns in this mode, so the [balance] settings change only the modelled exchange "
         "of counts");
    return;
  }
  const OptimizerSpec& optimizer = s.train.optimizer;
  idle(s.balance.method != BalanceMethod::loss, {"balance.scope", "balance.weight"},
       "balance.method is not loss");
  idle(s.balance.method == BalanceMethod::none, {"balance.local_weight"}, "balance.method is none");
  idle(s.balance.method != BalanceMethod::bias, {"balance.bias_rate"},
       "balance.method is not bias");
  idle(optimizer.optimizer != kernels::Optimizer::adamw, {"train.beta1", "train.beta2"},
       "they are AdamW's");
  idle(!optimizer.schedule.ends(), {"train.decay_steps", "train.final_share"},
       "train.decay is neither linear nor cosine");
  idle(executed_architecture(s, 0).dense_layers() == 0, {"model.dense_d_ff"},
       "every block has experts");
  idle(s.routing.domain_steps >= s.steps, {"routing.pool"},
       "domains decide the routing at every step");
  note(!s.capacity.dropless() && s.capacity.scope == Scope::source &&
           (s.routing.gate.pool.size != 0 || s.routing.domain_steps > 0),
       "pools and domains send a device's tokens to few experts, so its own slots drop many; EMO "
       "is dropless");
  note(s.model.head_width < 2 && !s.corrupts_spans(),
       "a head of one element is too narrow for RoPE, so attention sees no positions");
  if (x.inputs.contains("train.init")) note_start(x);
  note(s.routing.gate.top_k == 1 && x.ragged_width == 0 &&
           s.routing.gate.weighting.normalize != Normalize::none && s.model.experts > 1,
       "one normalised choice always has weight 1, so the router learns nothing from the text's "
       "loss");
  note(!s.capacity.dropless() &&
           (s.capacity.priority == Priority::weight || s.capacity.priority == Priority::batch),
       "with this priority a token's drop depends on later tokens, which train/loss can profit "
       "from");
}

}  // namespace switchyard
