#include "checkpoint/saved_model.h"

#include <algorithm>

#include "comm/all_to_all_buffer.h"
#include "config/unresolved.h"
#include "core/error.h"

namespace switchyard {
namespace {

constexpr const char* kValue = ModelFile::kValue;
constexpr const char* kBias = ModelFile::kBias;
constexpr const char* kDomainMask = ModelFile::kDomainMask;

class CheckpointFile final : public ModelFile {
 public:
  explicit CheckpointFile(const Input& input) : ModelFile(input.name()), file_(input) {
    settings_ = settings_of(file_);
    step_ = file_.step();
    vocabulary_ = file_.vocabulary();
    tokenizer_ = file_.tokenizer();
    if (file_.has_group(kDomainMask)) domains_ = file_.labels(std::string(kDomainMask) + "/input");
    settings_.whole.tied_embeddings = !file_.has_group("unembedding");
    const Settings& s = settings_;
    const bool sound = s.model.heads > 0 && s.model.dense_d_ff > 0 && s.batch.sequence_length > 0 &&
                       s.execute.d_model > 0 && s.routing.gate.top_k <= s.model.experts &&
                       !has_too_many_blocks(s.model);
    if (!sound || Architecture{.blocks = blocks_of(s.model)}.moe_layers() != s.model.layers ||
        (s.model.kind == ModelKind::t5 &&
         std::min(s.model.encoder_blocks, s.model.decoder_blocks) == 0) ||
        file_.shape("w_out/value") !=
            Shape64{s.model.layers, s.model.experts, s.execute.d_ff, s.execute.d_model}) {
      refuse("{}: is damaged: its experiment is not that of its weights", name_);
    }
  }

  [[nodiscard]] bool has_group(std::string_view group) const override {
    return file_.has_group(group);
  }
  [[nodiscard]] std::vector<float> matrix(std::string_view group, std::string_view dataset,
                                          std::int32_t layer, std::int32_t expert,
                                          std::int64_t size) const override {
    return file_.matrix(group, dataset, layer, expert, size);
  }

 private:
  Checkpoint file_;
};

/// The groups that a feed-forward layer has with experts; without, each begins with "dense_".
bool is_feed_forward(std::string_view group) {
  if (group.starts_with("dense_")) return true;
  return group == "gain" || group == "w_in" || group == "w_out";
}

std::int64_t values_in(const Parameter& p) { return p.shape.inputs * p.shape.outputs; }

std::vector<CheckpointGroup> groups_of(Transformer& model, const Updater* updater,
                                       const std::vector<std::string>& domains) {
  std::vector<CheckpointGroup> groups;
  for (const WeightSet* set : model.weights()) {
    const Parameter& p = set->parameter();
    if (const auto known = std::ranges::find(groups, p.name, &CheckpointGroup::name);
        known != groups.end()) {
      ++known->layers;
      continue;
    }
    groups.push_back({std::string(p.name), 1, p.matrices, p.shape.inputs, p.shape.outputs});
    if (updater == nullptr) continue;
    for (const Moment& moment : moments_of(updater->spec().optimizer, p.shape)) {
      groups.back().states.push_back({moment.name, moment.rows, moment.columns});
    }
  }
  const std::int64_t layers = model.spec().moe_layers();
  const std::int64_t experts = model.spec().layer.shape.experts;
  if (!model.layer(0).router().bias().empty()) groups.push_back({kBias, layers, 1, 1, experts});
  if (!model.domain_mask().empty())
    groups.push_back({kDomainMask, layers, 1, std::ssize(domains), experts, {}, domains});
  return groups;
}

/// Collective. Brings matrix_of(i), for each matrix that a rank owns, to the root's `writer`.
template <class MatrixOf>
void write_set(const ExecutionContext& exec, CheckpointWriter* writer, const WeightSet& set,
               std::string_view dataset, const MatrixOf& matrix_of, std::int64_t size) {
  std::vector<ExpertId> experts;
  std::vector<float> values;
  for (std::size_t i = 0; i < set.ids().size(); ++i) {
    if (set.owns(i)) experts.push_back(set.ids()[i]);
  }
  values.resize(experts.size() * size);
  for (std::size_t i = 0, at = 0; i < set.ids().size(); ++i) {
    if (set.owns(i)) exec.backend.download(matrix_of(i), &values[size * at++]);
  }
  gather_to_root(exec.transport, experts, 1);
  gather_to_root(exec.transport, values, size);
  for (std::size_t i = 0; i < experts.size(); ++i) {
    writer->write(set.parameter().name, dataset, set.layer(), index(experts[i]),
                  std::span(values).subspan(i * size, size));
  }
}

}  // namespace

SavedModel::SavedModel(const Input& input)
    : file_(input.is_folder() ? open_model_folder(input.path)
                              : std::make_shared<CheckpointFile>(input)),
      settings_(file_->settings()),
      stored_experts_(settings_.model.experts) {
  Settings::Model& m = settings_.model;
  m.d_model = settings_.execute.d_model;
  m.d_ff = settings_.execute.d_ff;
  const AttentionShape attention = attention_of(m, m.d_model);
  m.head_width = attention.head_width;
  if (attention_fault(attention) || m.buckets.max_distance <= m.buckets.count / 2 ||
      (spec().has_encoder() && std::max(m.start_token, m.end_token) >= file_->vocabulary())) {
    refuse("{}: its heads, position buckets, or start and end tokens do not fit its size",
           file_->name());
  }
}

SavedModel SavedModel::cut_to(Subset subset) const {
  SavedModel smaller = *this;
  Settings& s = smaller.settings_;
  s.model.experts = static_cast<std::int32_t>(subset.front().size());
  s.routing.gate.expert_groups = s.routing.gate.groups_kept = 1;
  smaller.subset_ = std::move(subset);
  return smaller;
}

void SavedModel::check_tokenizer(const Corpus& corpus) const {
  if (corpus.tokenizer() == file_->tokenizer()) return;
  refuse(
      "{} has another tokenizer than {} was trained with; use the corpus that trained it, or make "
      "one with `switchyard corpus --tokenizer {}`",
      corpus.name(), file_->name(), file_->name());
}

std::vector<float> SavedModel::by_expert(std::string_view group, std::int32_t layer,
                                         std::int64_t rows) const {
  std::vector<float> all = file_->matrix(group, kValue, layer, 0, rows * stored_experts_);
  if (subset_.empty()) return all;
  std::vector<float> kept;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const ExpertId expert : subset_[layer])
      kept.push_back(all[row * stored_experts_ + index(expert)]);
  }
  return kept;
}

void SavedModel::upcycle(const Architecture& model, WeightSet& set) const {
  std::string_view group = set.parameter().name;
  const bool dense = group.starts_with("dense_");
  if (dense) group.remove_prefix(std::string_view("dense_").size());
  const std::int32_t block = model.block_of(!dense, set.layer());
  const Architecture stored = architecture();
  const std::vector<float> values = file_->matrix(
      fmt::format("{}{}", stored.blocks[block].feed_forward.is_moe() ? "" : "dense_", group),
      kValue, stored.layer_of(block), 0, values_in(set.parameter()));
  for (std::size_t i = 0; i < set.ids().size(); ++i) set.assign(i, values.data());
}

void SavedModel::load_weights(Transformer& model) const {
  const LayerSpec& spec = model.spec().layer;
  const bool new_routers =
      is_dense() && (spec.shape.experts > 1 || model.spec().moe_layers() != settings_.model.layers);
  const FeedForwardParameters routed = expert_parameters(spec);
  for (WeightSet* set : model.weights()) {
    const Parameter& p = set->parameter();
    const bool noise = p.name == noise_parameter(spec).name;
    if (noise && !file_->has_group(p.name)) continue;
    if (noise || p.name == router_parameter(spec).name) {
      if (!new_routers) set->assign(0, by_expert(p.name, set->layer(), p.shape.inputs).data());
      continue;
    }
    if (is_dense() && is_feed_forward(p.name)) {
      upcycle(model.spec().architecture, *set);
      continue;
    }
    const bool renumbered =
        !subset_.empty() && (p.name == routed.in.name || p.name == routed.out.name);
    for (std::size_t i = 0; i < set->ids().size(); ++i) {
      const ExpertId expert =
          renumbered ? subset_[set->layer()][index(set->ids()[i])] : set->ids()[i];
      set->assign(i,
                  file_->matrix(p.name, kValue, set->layer(), index(expert), values_in(p)).data());
    }
  }
  if (new_routers || !file_->has_group(kBias)) return;
  for (std::int32_t layer = 0; layer < model.spec().moe_layers(); ++layer) {
    model.layer(layer).router().bias() = by_expert(kBias, layer, 1);
  }
}

void SavedModel::load_state(const Transformer& model, const Updater& updater) const {
  for (std::size_t s = 0; s < model.weights().size(); ++s) {
    const WeightSet& set = *model.weights()[s];
    const auto moments = moments_of(updater.spec().optimizer, set.parameter().shape);
    for (std::size_t i = 0; i < set.ids().size(); ++i) {
      for (int m = 0; m < 2; ++m) {
        const auto values =
            file_->matrix(set.parameter().name, moments[m].name, set.layer(), index(set.ids()[i]),
                          moments[m].rows * moments[m].columns);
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

std::filesystem::path checkpoint_named(const std::filesystem::path& path) {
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

void save_model(const std::filesystem::path& path, bool replace, Transformer& model,
                const Updater* updater, std::int64_t step, CheckpointLabel label) {
  const ExecutionContext& exec = model.exec();
  std::unique_ptr<CheckpointWriter> writer;
  if (exec.transport.is_root()) {
    label.attributes["step"] = step;
    label.attributes["vocabulary"] = std::int64_t{model.spec().architecture.vocabulary};
    writer = std::make_unique<CheckpointWriter>(path, groups_of(model, updater, label.domains),
                                                std::move(label.attributes), label.tokenizer);
  }
  for (std::size_t s = 0; s < model.weights().size(); ++s) {
    const WeightSet& set = *model.weights()[s];
    write_set(
        exec, writer.get(), set, kValue, [&](std::size_t i) { return set.master(i); },
        values_in(set.parameter()));
    for (int m = 0; m < 2 && updater != nullptr; ++m) {
      const Moment moment = moments_of(updater->spec().optimizer, set.parameter().shape)[m];
      write_set(
          exec, writer.get(), set, moment.name,
          [&](std::size_t i) { return updater->moment(s, i, m); }, moment.rows * moment.columns);
    }
  }
  if (!writer) return;
  const std::span<const float> mask = model.domain_mask();
  const std::size_t each = mask.size() / model.spec().moe_layers();
  for (std::int32_t layer = 0; layer < model.spec().moe_layers(); ++layer) {
    const std::vector<float>& bias = model.layer(layer).router().bias();
    if (!bias.empty()) writer->write(kBias, kValue, layer, 0, bias);
    if (each > 0) writer->write(kDomainMask, kValue, layer, 0, mask.subspan(layer * each, each));
  }
  writer->commit(replace);
}

}  // namespace switchyard
