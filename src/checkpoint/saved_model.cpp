#include "checkpoint/saved_model.h"

#include <algorithm>

#include "config/unresolved.h"
#include "core/error.h"
#include "formats/hub_name.h"
#include "routers/registry.h"

namespace switchyard {
namespace {

/// The groups that a feed-forward layer has with experts; without, each begins with "dense_".
bool is_feed_forward(std::string_view group) {
  if (group.starts_with("dense_")) return true;
  return group == "gain" || group == "w_in" || group == "w_out";
}

}  // namespace

SavedModel::SavedModel(const Input& input)
    : file_(input.is_folder() ? open_model_folder(input.path) : open_checkpoint(input)),
      settings_(file_->settings()),
      stored_experts_(settings_.model.experts),
      context_(file_->origin().context(file_->name())) {
  Settings::Model& m = settings_.model;
  if (m.max_length > 0) context_ = std::min(context_, m.max_length);
  m.d_model = settings_.execute.d_model;
  m.d_ff = settings_.execute.d_ff;
  m.expert_latent = settings_.execute.expert_latent;
  // A released model's own context would be too long a default, and that of a short tuning run
  // would make it look worse than it was.
  if (!file_->origin().empty()) {
    settings_.batch.sequence_length = std::min(context(), 2048);
    settings_.train.validation_tokens = 4096;
  }
  const AttentionShape attention = attention_of(m, m.d_model);
  m.head_width = attention.head_width;
  if (attention_fault(attention) || m.buckets.max_distance <= m.buckets.count / 2 ||
      (spec().has_encoder() && std::max(m.start_token, m.end_token) >= file_->vocabulary())) {
    refuse("{}: its heads, position buckets, or start and end tokens do not fit its size",
           file_->name());
  }
}

SavedModel SavedModel::cut_to(Subset subset) const {
  if (settings_.model.zero_experts > 0)
    refuse("{}: has zero-computation experts, and a subset is only of routed ones", file_->name());
  SavedModel smaller = *this;
  Settings& s = smaller.settings_;
  s.model.experts = static_cast<std::int32_t>(subset.front().size());
  s.routing.gate.expert_groups = s.routing.gate.groups_kept = 1;
  smaller.subset_ = std::move(subset);
  return smaller;
}

std::int64_t SavedModel::window() const {
  const bool limited = settings_.model.kind == ModelKind::decoder && file_->origin().empty();
  return limited ? settings_.batch.sequence_length : INT32_MAX;
}

std::vector<std::int32_t> SavedModel::end_tokens() const {
  if (settings_.model.kind == ModelKind::t5) return {settings_.model.end_token};
  return file_->origin().end_tokens(file_->name());
}

std::optional<std::int32_t> SavedModel::pair_end() const {
  const std::vector<std::int32_t> ends = end_tokens();
  return ends.empty() ? std::nullopt : std::optional(ends.front());
}

ModelSpec SavedModel::to_run(ModelSpec spec) const {
  spec.pair_end = pair_end();
  spec.layer.start = file_->is_bf16() ? Start::loaded_bf16 : Start::loaded;
  return spec;
}

void SavedModel::check_pieces(std::int32_t pieces) const {
  if (pieces <= file_->vocabulary()) return;
  refuse("{}: its tokenizer has {}, more than its \"vocab_size\", {}", file_->name(),
         counted(pieces, "piece"), with_commas(file_->vocabulary()));
}

std::optional<std::string> SavedModel::router_change() const {
  const auto own = added_routers().find(settings_.routing.gate.rule);
  if (own == added_routers().end() ||
      settings_.routing.code_hash.starts_with(code_hash_of(own->second)))
    return std::nullopt;
  return fmt::format("the source of the router {} has changed since {} was trained", own->first,
                     file_->name());
}

void SavedModel::check_tokenizer(const Corpus& corpus) const {
  if (corpus.tokenizer() == file_->tokenizer()) return check_pieces(corpus.vocabulary());
  refuse(
      "{} has another tokenizer than {} was trained with; use the corpus that trained it, or make "
      "one with `switchyard corpus --tokenizer {}`",
      corpus.name(), file_->name(), file_->name());
}

std::vector<float> SavedModel::by_expert(std::string_view group, std::int32_t layer,
                                         std::int64_t rows) const {
  std::vector<float> all =
      file_->read(group, kValue, layer, 0, rows * (stored_experts_ + settings_.model.zero_experts))
          .by_input();
  if (subset_.empty()) return all;
  std::vector<float> kept;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const ExpertId expert : subset_[layer])
      kept.push_back(all[row * stored_experts_ + index(expert)]);
  }
  return kept;
}

StoredMatrix SavedModel::read(std::string_view group, std::int32_t layer, ExpertId expert,
                              std::int64_t size) const {
  if (group.starts_with("router"))
    return {by_expert(group, layer, size / settings_.router_outputs())};
  if (!subset_.empty() && (group == "w_in" || group == "w_out"))
    expert = subset_[layer][index(expert)];
  return file_->read(group, kValue, layer, index(expert), size);
}

StoredMatrix SavedModel::upcycled(const Architecture& model, const WeightSet& set) const {
  std::string_view group = set.parameter().name;
  const bool dense = group.starts_with("dense_");
  if (dense) group.remove_prefix(std::string_view("dense_").size());
  const std::int32_t block = model.block_of(!dense, set.layer());
  const Architecture stored = architecture();
  return read(
      fmt::format("{}{}", stored.blocks[block].feed_forward.is_moe() ? "" : "dense_", group),
      stored.layer_of(block), ExpertId{0}, set.parameter().shape.size());
}

bool SavedModel::lacks_routers_of(const ModelSpec& spec) const {
  return spec.layer.shape.router_outputs() != settings_.router_outputs() ||
         (is_dense() && spec.moe_layers() != settings_.model.layers);
}

bool SavedModel::has_other_experts_than(const ModelSpec& spec) const {
  return !is_dense() && spec.layer.shape.experts != settings_.model.experts;
}

void SavedModel::load_router_memories(Transformer& model) const {
  if (lacks_routers_of(model.spec())) return;
  for (std::int32_t layer = 0; layer < model.spec().moe_layers(); ++layer) {
    model.layer(layer).router().parts().remember(
        {file_->has_group(kBias) ? by_expert(kBias, layer, 1) : std::vector<float>(),
         file_->part_states(layer)});
  }
}

void SavedModel::load_weights(Transformer& model) const {
  const std::string_view noise = noise_parameter(model.spec().layer).name;
  // One matrix of the file, for the set's matrices from `first` up to `end`.
  struct Reading {
    WeightSet* set;
    std::size_t first, end;
  };
  const auto is_upcycled = [&](const Parameter& p) {
    return is_dense() && is_feed_forward(p.name);
  };
  std::vector<Reading> readings;
  for (WeightSet* set : model.weights()) {
    set->allocate();
    const Parameter& p = set->parameter();
    if ((p.purpose == Purpose::router && lacks_routers_of(model.spec())) ||
        ((p.name == "w_in" || p.name == "w_out") && has_other_experts_than(model.spec())) ||
        (p.name == noise && !file_->has_group(noise)))
      continue;
    const std::size_t each = is_upcycled(p) ? set->ids().size() : 1;
    for (std::size_t i = 0; i < set->ids().size(); i += each)
      readings.push_back({set, i, i + each});
  }
  const kernels::Threads threads = file_->is_folder() ? model.exec().threads : kernels::Threads(1);
  threads.for_each(std::ssize(readings), [&](std::int64_t number, int /*worker*/) {
    const auto [set, first, end] = readings[number];
    const Parameter& p = set->parameter();
    const StoredMatrix stored = is_upcycled(p)
                                    ? upcycled(model.spec().architecture, *set)
                                    : read(p.name, set->layer(), set->ids()[first], p.shape.size());
    for (std::size_t i = first; i < end; ++i)
      set->assign(i, stored.values.data(), stored.row_width > 0);
  });
  load_router_memories(model);
}

void SavedModel::load_state(const Transformer& model, const Updater& updater) const {
  for (std::size_t s = 0; s < model.weights().size(); ++s) {
    const WeightSet& set = *model.weights()[s];
    const auto moments = moments_of(updater.spec().optimizer, set.parameter().shape);
    for (std::size_t i = 0; i < set.ids().size(); ++i) {
      for (int m = 0; m < 2; ++m) {
        const auto values = file_
                                ->read(set.parameter().name, moments[m].name, set.layer(),
                                       index(set.ids()[i]), moments[m].rows * moments[m].columns)
                                .by_input();
        model.exec().backend.upload(values.data(), updater.moment(s, i, m));
      }
    }
  }
}

std::vector<float> SavedModel::domain_mask(std::span<const std::string> domains) const {
  const std::vector<std::string>& known = file_->domains();
  const std::int64_t experts = settings_.model.experts;
  std::vector<float> mask;
  for (std::int32_t layer = 0; layer < settings_.model.layers && !known.empty(); ++layer) {
    std::vector<float> stored = by_expert(kDomainMask, layer, std::ssize(known));
    for (const std::string& domain : domains) {
      const auto row = std::ranges::find(known, domain) - known.begin();
      if (row == std::ssize(known)) {
        refuse("{} routes by domain, and has no experts for \"{}\"; it knows {}", file_->name(),
               domain, joined(known, ", "));
      }
      // A subset may have left this domain too few of its own.
      const auto own = std::span(stored).subspan(row * experts, experts);
      if (std::ranges::count(own, 0) < settings_.routing.gate.top_k) std::ranges::fill(own, 0);
      mask.insert(mask.end(), own.begin(), own.end());
    }
  }
  return mask;
}

void check_length(const Settings& settings, std::int64_t tokens, const std::string& what) {
  if (settings.model.max_length == 0 || tokens <= settings.model.max_length) return;
  refuse(
      "{}, but model.max_length is {}. Beyond that, a config's \"sliding_window\" or dynamic "
      "\"rope_scaling\" would begin, and they are not computed here",
      what, settings.model.max_length);
}

Input model_named(const std::filesystem::path& path) {
  refuse_hub_name(path);
  return {checkpoint_named(path)};
}

std::filesystem::path checkpoint_named(const std::filesystem::path& path) {
  if (is_regular_file(path) &&
      (path.extension() == ".safetensors" || path.filename() == "config.json") && !is_hdf5(path))
    refuse("{}: is one file of a model; name the folder that holds it", path.string());
  if (!is_regular_file(path) || !is_hdf5(path) || !is_result(path)) return path;
  const Result result(path);
  const Settings recorded = settings_of(result);
  if (recorded.mode != Mode::train) {
    refuse(
        "{}: is the result of a run that trained nothing; one with mode = \"train\" writes a "
        "checkpoint",
        path.string());
  }
  std::filesystem::path beside = checkpoint_beside(path);
  if (!exists(beside))
    refuse("{}: is a result, and its checkpoint, {}, is not there", path.string(), beside.string());
  const Checkpoint checkpoint({beside});
  const Settings saved = settings_of(checkpoint);
  if (differing_setting(saved, resumable_as(recorded, saved)) ||
      checkpoint.text("corpus_xxh128") != result.text("corpus_xxh128")) {
    refuse("{}: is a result, but {} is from another run; name the checkpoint itself", path.string(),
           beside.string());
  }
  return beside;
}

}  // namespace switchyard
