// Reads a checkpoint.

#include "checkpoint/model_file.h"
#include "config/unresolved.h"
#include "core/error.h"
#include "core/transpose.h"
#include "store/checkpoint.h"

namespace switchyard {
namespace {

class CheckpointFile final : public ModelFile {
 public:
  explicit CheckpointFile(const Input& input) : ModelFile(input.name()), file_(input) {
    settings_ = settings_of(file_);
    step_ = file_.step();
    vocabulary_ = file_.vocabulary();
    tokenizer_ = file_.tokenizer();
    origin_ = FolderFiles::parse(file_.origin(), name_);
    bf16_ = file_.integer(kBf16Attribute) == 1;
    if (file_.has_group(kDomainMask)) domains_ = file_.labels(std::string(kDomainMask) + "/input");
    settings_.whole.tied_embeddings = !file_.has_group("unembedding");
    const Settings& s = settings_;
    const bool sound = s.model.heads > 0 && s.model.dense_d_ff > 0 && s.batch.sequence_length > 0 &&
                       s.execute.d_model > 0 && s.routing.gate.top_k <= s.router_outputs() &&
                       !has_too_many_blocks(s.model);
    if (!sound || Architecture{.blocks = blocks_of(s.model)}.moe_layers() != s.model.layers ||
        (s.model.kind == ModelKind::t5 &&
         std::min(s.model.encoder_blocks, s.model.decoder_blocks) == 0) ||
        file_.shape("w_out/value") != Shape64{s.model.layers, s.model.experts, s.execute.d_ff,
                                              executed_layer(s).routed_width()}) {
      refuse("{}: is damaged: its experiment is not that of its weights", name_);
    }
  }

  [[nodiscard]] bool is_folder() const override { return false; }
  [[nodiscard]] bool has_group(std::string_view group) const override {
    return file_.has_group(group);
  }
  [[nodiscard]] StoredMatrix read(std::string_view group, std::string_view dataset,
                                  std::int32_t layer, std::int32_t expert,
                                  std::int64_t size) const override {
    return {file_.matrix(group, dataset, layer, expert, size)};
  }

  [[nodiscard]] std::map<std::string, RouterMemory::State> part_states(
      std::int32_t layer) const override {
    std::vector<std::string> names = settings_.routing.gate.losses;
    names.push_back(settings_.routing.gate.rule);
    std::map<std::string, RouterMemory::State> states;
    for (const std::string& name : names) {
      const std::string group = kPartState + name;
      if (!file_.has_group(group)) continue;
      const Shape64 shape = file_.shape(group + '/' + kValue);
      if (shape.size() != 4 || shape[1] < 1 || shape[3] < 1)
        refuse("{}: is damaged: {} is empty", name_, group);
      for (std::int64_t unit = 0; unit < shape[1]; ++unit)
        states[name].push_back(file_.matrix(group, kValue, layer, unit, shape[3]));
    }
    return states;
  }

 private:
  Checkpoint file_;
};

}  // namespace

std::vector<float> StoredMatrix::by_input() && {
  return row_width > 0 ? transpose(values, row_width) : std::move(values);
}

std::shared_ptr<const ModelFile> open_checkpoint(const Input& input) {
  return std::make_shared<CheckpointFile>(input);
}

}  // namespace switchyard
