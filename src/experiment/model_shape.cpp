#include "experiment/model_shape.h"

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "experiment/checks.h"

namespace switchyard {
namespace {

/// An even number from 2, so that RoPE can pair its elements.
std::int32_t narrowed(std::int32_t width, double share) {
  return std::min(width,
                  2 * std::max(1, static_cast<std::int32_t>(std::lround(width * share / 2))));
}

void narrow_attention(Experiment& x, const Settings::Model& named) {
  Settings::Model& m = x.settings.model;
  const double share = 1.0 * x.settings.execute.d_model / m.d_model;
  const auto narrow_key = [&](const char* key, std::int32_t& width) {
    if (width > 0) x.derive_anew(key, width, narrowed(width, share));
  };
  narrow_key("model.query_rank", m.query_rank);
  narrow_key("model.kv_rank", m.kv_rank);
  narrow_key("model.rope_width", m.rope_width);
  narrow_key("model.value_width", m.value_width);
  if (named.kv_rank == 0) return narrow_key("model.head_width", m.head_width);
  x.derive_anew("model.head_width", m.head_width,
                m.rope_width + narrowed(named.head_width - named.rope_width, share));
}

bool gave_any(const Experiment& x, std::initializer_list<const char*> keys) {
  return std::ranges::any_of(keys, [&](const char* key) { return x.was_given(key); });
}

/// Each takes what is still open of [whole], so the first model that is offered counts.
struct WholeFiller {
  Experiment& x;
  Settings::Whole& whole = x.settings.whole;

  void take_depth(const Settings::Model& m) const {
    constexpr std::int64_t kMostLayers = 65536;
    if (!has_two_sides(m) && std::int64_t{m.layers} * (m.moe_every - 1) > kMostLayers) {
      refuse("{} gives the full model more than the limit of {}", x.cite("model.moe_every"),
             counted(kMostLayers, "dense layer"));
    }
    const Architecture model{.blocks = blocks_of(m)};
    x.derive("whole.moe_layers", whole.moe_layers, std::max(1, model.moe_layers()));
    x.derive("whole.dense_layers", whole.dense_layers, model.dense_layers());
    x.derive("whole.attention_layers", whole.attention_layers,
             static_cast<std::int32_t>(std::int64_t{whole.moe_layers + whole.dense_layers} *
                                       model.attention_layers() / model.depth()));
  }

  void take_attention(const Settings::Model& m) const {
    const AttentionShape shape = attention_of(m, x.settings.model.d_model);
    if (shape.width() > kMaxWidth) {
      refuse("{}, times model.heads = {}, passes the limit of {}", x.cite("model.head_width"),
             shape.heads, with_commas(kMaxWidth));
    }
    x.derive("whole.attention_width", whole.attention_width,
             static_cast<std::int32_t>(shape.width()));
    // Plain attention follows a width that was stated.
    const AttentionShape counted_as =
        shape.is_multi_head() ? AttentionShape{shape.d_model, 1, whole.attention_width} : shape;
    x.derive("whole.attention_weights", whole.attention_weights,
             static_cast<std::int64_t>(std::min(counted_as.gemm_weights(), 0x1p40)));
  }

  void take_dense_width(std::int32_t d_ff) const {
    if (d_ff > 0) x.derive("whole.dense_d_ff", whole.dense_d_ff, d_ff);
  }
};

/// A named model's full depth, whatever `model.layers` is, under the user's pattern of blocks.
void take_named_depth(const WholeFiller& fill, Settings::Model named, bool runs) {
  const Experiment& x = fill.x;
  const Settings::Model& own = x.settings.model;
  if (runs && x.was_given("model.architecture") && own.kind != named.kind) return;
  if (x.was_given("model.moe_every")) named.moe_every = own.moe_every;
  if (x.was_given("model.decoder_moe_every")) named.decoder_moe_every = own.decoder_moe_every;
  if (x.was_given("model.dense_blocks")) named.dense_blocks = own.dense_blocks;
  fill.take_depth(named);
}

}  // namespace

void check_attention(const Experiment& x, const AttentionShape& shape) {
  const Settings::Model& m = x.settings.model;
  if (const auto fault = attention_fault(shape)) refuse("{}{}", x.cite(fault->key), fault->reason);
  for (const char* key : {"model.qk_norm", "model.attention_bias"}) {
    if (m.kind == ModelKind::t5 && !is_default(x.settings, key))
      refuse("{}, but T5 has none; leave it out", x.cite(key));
  }
  if (m.kind == ModelKind::t5 && !shape.is_multi_head()) {
    refuse("{}, but T5 has only multi-head attention; leave it out",
           x.cite(shape.is_latent()  ? "model.kv_rank"
                  : m.query_rank > 0 ? "model.query_rank"
                                     : "model.kv_heads"));
  }
}

bool takes_width(const Experiment& x, const Settings::Model& named, const std::string& key) {
  const Settings::Model& own = x.settings.model;
  if (named.kind == ModelKind::t5 || key == "model.dense_d_ff") return true;
  if (own.kind == ModelKind::t5) return false;
  if (named.kv_rank > 0 || (key != "model.heads" && key != "model.head_width")) return true;
  return (own.heads == 0 || own.heads == named.heads) &&
         (own.head_width == 0 || own.head_width == named.head_width);
}

void fit_named_shape(Experiment& x, const Settings::Model& named) {
  Settings& s = x.settings;
  Settings::Model& m = s.model;
  // T5's presets and configs run with their own heads at any width.
  if (named.kind == ModelKind::t5) return;
  if (s.has_model() && s.execute.d_model < m.d_model) narrow_attention(x, named);
  if (s.has_model() && s.execute.d_ff < m.d_ff && m.dense_d_ff > 0) {
    const std::int64_t d_ff = std::int64_t{m.dense_d_ff} * s.execute.d_ff / m.d_ff;
    x.derive_anew("model.dense_d_ff", m.dense_d_ff, std::max(1, static_cast<std::int32_t>(d_ff)));
  }

  // The user's heads decide, and what the named model has beside them follows.
  const AttentionShape shape = attention_of(m, s.has_model() ? s.execute.d_model : m.d_model);
  if (m.kv_heads > 0 && m.kv_rank > 0)
    x.derive_anew("model.kv_heads", m.kv_heads, shape.heads);
  else if (m.kv_heads > 0 && shape.heads != named.heads)
    x.derive_anew("model.kv_heads", m.kv_heads, std::gcd(m.kv_heads, shape.heads));
  if (m.kv_rank > 0 && m.rope_width >= shape.head_width)
    x.derive_anew("model.rope_width", m.rope_width, std::max(1, shape.head_width / 2));
  if (m.kv_rank > 0 && m.value_width > shape.head_width && shape.head_width != named.head_width)
    x.derive_anew("model.value_width", m.value_width, shape.head_width);
}

void derive_full_model(Experiment& x, const std::optional<Settings::Model>& named,
                       const SavedModel* saved) {
  Settings& s = x.settings;
  const Settings::Model& own = s.model;
  const WholeFiller fill{x};
  const bool runs = s.has_model() || saved != nullptr;
  if (named) take_named_depth(fill, *named, runs);
  fill.take_depth(own);
  if (runs) x.derive("whole.vocabulary", s.whole.vocabulary, x.vocabulary);

  // [model]'s own widths are costed, unless they are those of a narrowed stand-in.
  const bool describes_heads =
      own.head_width > 0 || own.kv_heads > 0 || own.kv_rank > 0 || own.query_rank > 0;
  if (!s.has_model() && describes_heads) check_attention(x, attention_of(own, own.d_model));
  if (s.has_model() ? s.execute.d_model == own.d_model : describes_heads) fill.take_attention(own);
  if (!s.has_model() || (s.execute.d_ff == own.d_ff && (s.whole.dense_layers > 0 || !named)))
    fill.take_dense_width(own.dense_d_ff);
  if (named && named->heads > 0) {
    Settings::Model full = *named;
    if (x.was_given("model.kv_heads") && own.heads == full.heads) full.kv_heads = own.kv_heads;
    fill.take_attention(full);
  }
  if (named) fill.take_dense_width(named->dense_d_ff);
  if (runs) {
    const Settings& ran = s.has_model() ? s : saved->settings();
    if (ran.execute.d_model == own.d_model) fill.take_attention(ran.model);
    if (ran.model.dense_d_ff != ran.execute.d_ff) fill.take_dense_width(ran.model.dense_d_ff);
  }
  Settings::Model plain;
  plain.heads = 1;
  fill.take_attention(plain);
  fill.take_dense_width(own.d_ff);
  if (s.whole.linear_layers > 0) {
    x.derive("whole.linear_weights", s.whole.linear_weights, s.whole.attention_weights);
    x.derive("whole.linear_width", s.whole.linear_width, s.whole.attention_width);
    x.derive("whole.linear_state", s.whole.linear_state, 128);
  }

  JobLayout& layout = s.whole.layout;
  x.derive("whole.micro_batches", layout.micro_batches,
           layout.pipeline_stages == 1 ? s.batches_a_step() : 4 * layout.pipeline_stages);
}

void note_fixed_sizes(Experiment& x, std::span<const Node> config) {
  const bool resized =
      gave_any(x, {"model.d_model"}) ||
      (!x.settings.has_model() && std::ranges::any_of(kWidthKeys, [&](const std::string& key) {
        return key != "model.dense_d_ff" && x.was_given(key);
      }));
  const bool restacked = gave_any(
      x, {"whole.moe_layers", "whole.dense_layers", "model.moe_every", "model.dense_blocks"});
  std::vector<std::string> fixed;
  for (const Node& node : config) {
    if (!is_among(kWholeShapeKeys, node.key) || x.was_given(node.key)) continue;
    if ((resized && node.key.ends_with("_weights")) || (restacked && node.key.ends_with("_layers")))
      fixed.push_back(node.key);
  }
  if (fixed.empty()) return;
  x.notes.push_back(
      fmt::format("the config decides {}, whatever other sizes you give", joined(fixed, " and ")));
}

void note_stand_in(Experiment& x) {
  const Settings& s = x.settings;
  if (x.was_given("model.dense_blocks") && !s.model.dense_blocks.empty() &&
      s.model.dense_blocks.back() >= s.whole.moe_layers + s.whole.dense_layers) {
    x.notes.push_back(fmt::format("model.dense_blocks names block {}, but the model has only {}",
                                  s.model.dense_blocks.back(),
                                  counted(s.whole.moe_layers + s.whole.dense_layers, "block")));
  }
  if (s.whole.window == 0)
    note_idle(x, {"whole.window_layers", "whole.index_width"}, "whole.window is not set");
  if (s.whole.linear_layers == 0) {
    note_idle(x, {"whole.linear_weights", "whole.linear_width", "whole.linear_state"},
              "whole.linear_layers is not set");
  }
  if (s.model.shared_experts == 0) note_idle(x, {"model.shared_d_ff"}, "model.shared_experts is 0");
  if (!s.has_model()) return;
  if (s.whole.window > 0 && s.whole.window < s.batch.sequence_length)
    x.notes.emplace_back("whole.window is only costed; the model that runs attends to every key");
  if (s.execute.d_model != s.model.d_model && !x.was_given("whole.attention_weights") &&
      gave_any(x, {"model.query_rank", "model.kv_rank", "model.rope_width", "model.value_width"})) {
    x.notes.emplace_back(
        "the latent widths that you set are those of the narrowed model that runs; they do not "
        "change the full model's attention, which whole.attention_weights does");
  }
  const Architecture runs = executed_architecture(s, x.vocabulary);
  const Architecture full = full_architecture(s);
  const double own = count_parameters(runs).total();
  const double costed = count_parameters(full).total();
  if (own == costed) return;
  std::vector<std::string> causes;
  if (runs.depth() != full.depth())
    causes.push_back(fmt::format("{} of its {}", runs.depth(), counted(full.depth(), "block")));
  if (s.execute.d_model != s.model.d_model || s.execute.d_ff != s.model.d_ff)
    causes.emplace_back("the widths of [execute]");
  if (runs.vocabulary != full.vocabulary) {
    causes.push_back(fmt::format("its tokenizer's vocabulary of {}, not {}",
                                 with_commas(runs.vocabulary), with_commas(full.vocabulary)));
  }
  if (s.model.expert_latent > 0 && s.execute.expert_latent == 0)
    causes.emplace_back("no model.expert_latent");
  if (s.model.shared_d_ff > 0) causes.emplace_back("no model.shared_d_ff");
  if (s.whole.linear_layers > 0) causes.emplace_back("attention in place of linear layers");
  if (causes.empty()) causes.emplace_back("other layers than [whole] states");
  x.notes.push_back(fmt::format(
      "traffic and time are those of the full model, with {} parameters; the model that runs has "
      "{}, because it has {}",
      format_count(costed), format_count(own), joined(causes, ", and ")));
}

}  // namespace switchyard
