#include "experiment/t5_settings.h"

#include "core/blocks.h"
#include "core/error.h"
#include "experiment/checks.h"
#include "formats/tokenizer.h"

namespace switchyard {
namespace {

void derive_t5_blocks(Experiment& x, bool is_new) {
  Settings::Model& m = x.settings.model;
  const bool given = x.was_given("model.encoder_blocks") || x.was_given("model.decoder_blocks");
  if (is_new && !given && (m.encoder_blocks == 0 || x.was_given("model.layers"))) {
    const auto half = static_cast<std::int32_t>(divide_up(m.layers, 2) * m.moe_every);
    x.derive_anew("model.encoder_blocks", m.encoder_blocks, std::min(half, 2048));
    const bool odd = x.was_given("model.layers") && m.layers % 2 == 1;
    x.derive_anew("model.decoder_blocks", m.decoder_blocks,
                  odd ? std::max(1, m.encoder_blocks - m.moe_every) : m.encoder_blocks);
  }
  x.derive("model.encoder_blocks", m.encoder_blocks, std::max(m.encoder_blocks, m.decoder_blocks));
  x.derive("model.decoder_blocks", m.decoder_blocks, std::max(m.encoder_blocks, m.decoder_blocks));
  const std::int32_t layers = Architecture{.blocks = blocks_of(m)}.moe_layers();
  if (layers == 0) {
    refuse("{} gives the second block the first experts, and neither side has one; add blocks",
           x.cite("model.moe_every"));
  }
  if (x.settings.has_model()) x.derive_anew("model.layers", m.layers, layers);
}

void derive_marks(Experiment& x, const Corpus& corpus) {
  const auto specials = read_tokenizer(corpus.tokenizer(), corpus.name())->specials();
  if (specials.end < 0 && !x.places.contains("model.end_token")) {
    refuse("{}: its tokenizer has no token for the end of a text; name one in model.end_token",
           corpus.name());
  }
  Settings::Model& m = x.settings.model;
  x.derive("model.end_token", m.end_token, specials.end);
  x.derive("model.start_token", m.start_token,
           specials.pad >= 0     ? specials.pad
           : specials.begin >= 0 ? specials.begin
                                 : m.end_token);
}

}  // namespace

void derive_t5(Experiment& x, const Corpus& corpus, bool is_new) {
  derive_t5_blocks(x, is_new);
  derive_marks(x, corpus);
}

void check_t5(const Experiment& x) {
  const Settings& s = x.settings;
  const std::int32_t length = s.batch.sequence_length;
  if (length < SpanRule::kLeastInput) {
    refuse("{} has no room for a token, a sentinel and the end; use 3 or more",
           x.cite("batch.sequence_length"));
  }
  const std::int32_t spans = s.batch.spans.filling(length).spans;
  if (!x.has_pairs && spans > std::min(Marks::kSentinels, x.vocabulary)) {
    refuse("{} makes {}, but there are only {}; shorten it, or raise batch.mean_span",
           x.cite("batch.sequence_length"), counted(spans, "span"),
           counted(std::min(Marks::kSentinels, x.vocabulary), "sentinel"));
  }
  if (s.capacity.group_tokens % length != 0) {
    refuse("{}, but T5's groups are whole sequences; use a multiple of batch.sequence_length = {}",
           x.cite("capacity.group_tokens"), length);
  }
  if (s.model.buckets.max_distance <= s.model.buckets.count / 2) {
    refuse("{} must be above half of model.position_buckets = {}",
           x.cite("model.position_distance"), s.model.buckets.count);
  }
  if (std::max(s.model.start_token, s.model.end_token) >= x.vocabulary) {
    refuse("{}, but the last id is {}",
           x.cite(s.model.end_token >= x.vocabulary ? "model.end_token" : "model.start_token"),
           x.vocabulary - 1);
  }
  if (const std::int32_t layers = executed_architecture(s, 0).moe_layers();
      s.has_model() && layers != s.model.layers) {
    refuse("{}, but {} + {} blocks with model.moe_every = {} have {}; leave it out",
           x.cite("model.layers"), s.model.encoder_blocks, s.model.decoder_blocks,
           s.model.moe_every, counted(layers, "MoE layer"));
  }
}

void note_t5(Experiment& x) {
  const Settings& s = x.settings;
  if (s.corrupts_spans()) {
    note_idle(x, {"model.dense_blocks"}, "T5's experts follow model.moe_every alone");
    if (x.vocabulary < Corpus(x.inputs.at("batch.corpus")).vocabulary() + Marks::kSentinels) {
      x.notes.emplace_back(
          "the model's vocabulary has no room for 100 sentinels, so some share their ids with "
          "text");
    }
    return;
  }
  constexpr const char* kNoT5 = "no model with model.architecture = \"t5\" runs";
  const bool costs_t5 = has_two_sides(s.model);
  if (!costs_t5)
    note_idle(x, {"model.encoder_blocks", "model.decoder_blocks", "model.decoder_moe_every"},
              kNoT5);
  note_idle(
      x,
      {"model.position_buckets", "model.position_distance", "model.start_token", "model.end_token",
       "model.encoder_embedding", "batch.noise_density", "batch.mean_span"},
      kNoT5);
  if (!costs_t5 && !s.has_model() && !s.has_trained_gate())
    note_idle(x, {"model.architecture"}, "no language model runs");
}

}  // namespace switchyard
