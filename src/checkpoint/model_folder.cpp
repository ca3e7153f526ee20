// Reads a Hugging Face folder.

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "checkpoint/folder_checksums.h"
#include "checkpoint/model_file.h"
#include "core/error.h"
#include "core/files.h"
#include "core/interrupt.h"
#include "core/ledger.h"
#include "formats/tensor_folder.h"
#include "formats/tokenizer.h"
#include "released/t5_tensors.h"

namespace switchyard {
namespace {

/// Copies of the embedding, and a bias that the first T5 files have and never use.
const std::array<std::string, 4> kSpareT5Tensors = {
    kEncoderTensor, kDecoderTensor, kOutputTensor,
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"};

class ModelFolder final : public ModelFile {
 public:
  explicit ModelFolder(const std::filesystem::path& folder) : ModelFile(folder.string()) {
    const std::string origin = config_file(folder).string();
    const ReleasedConfig config = parse_released_config(read_file(origin, kConfigLimit), origin);
    settings_ = settings_of(config, origin);
    vocabulary_ = settings_.whole.vocabulary;
    notes_ = config.notes;
    tensors_ = read_tensor_folder(folder);
    config.is_t5() ? list_t5(config) : list_decoder(config);
    const std::filesystem::path tokenizer = tokenizer_in(folder);
    check_folder_checksums(folder);
    tokenizer_ = read_file(tokenizer, kTokenizerLimit);
    if (!config.is_t5()) origin_ = FolderFiles::read(folder);
  }

  [[nodiscard]] bool is_folder() const override { return true; }
  [[nodiscard]] bool has_group(std::string_view group) const override {
    return matrices_.contains({std::string(group), 0, 0});
  }

  [[nodiscard]] StoredMatrix read(std::string_view group, std::string_view /*dataset*/,
                                  std::int32_t layer, std::int32_t expert,
                                  std::int64_t size) const override {
    check_interrupt();
    const FolderMatrix& m = matrices_.at({std::string(group), layer, expert});
    std::vector<float> values(size);
    if (m.parts.empty()) return {values};
    if (m.size() != size) fail("{}: its {} has another size than the model's", name_, group);
    for (std::int64_t at = 0; const TensorPart& part : m.parts) {
      const Array& tensor = tensors_.at(part.name);
      const bool finite = tensor.read_floats(part.first, std::span(values).subspan(at, part.count));
      pin_input(tensor.file);
      if (!finite) refuse("{}: has values that are not finite", tensor.origin());
      at += part.count;
    }
    if (group == "unembedding" && output_scale_ != 1) {
      for (float& value : values) value *= output_scale_;
    }
    return {m.in_order(std::move(values)), m.transposed ? m.row_width() : 0};
  }

 private:
  [[nodiscard]] bool are_equal(const char* a, const char* b) const {
    const Array& first = tensors_.at(a);
    const Array& second = tensors_.at(b);
    if (first.file == second.file && first.name == second.name) return true;
    if (first.kind == Array::Kind::other || second.kind == Array::Kind::other ||
        first.shape != second.shape)
      return false;
    constexpr std::int64_t kAtATime = 1 << 20;
    for (std::int64_t at = 0; at < first.size(); at += kAtATime) {
      std::vector<float> these(std::min(kAtATime, first.size() - at));
      std::vector<float> those(these.size());
      if (!first.read_floats(at, these) || !second.read_floats(at, those) || these != those)
        return false;
    }
    return true;
  }

  /// Of the tensors that transformers ties, a file may have any one, or several that differ. A
  /// projection that is the embedding but not scaled, or scaled but not the embedding, is read as a
  /// matrix of its own.
  void find_t5_ends(const ModelConfig& config) {
    const auto tied = std::span(kSpareT5Tensors).first(config.ties_output ? 3 : 2);
    for (const std::string& copy : tied) {
      if (tensors_.contains(copy)) tensors_.emplace(kSharedTensor, tensors_.at(copy));
    }
    if (!tensors_.contains(kSharedTensor)) return;
    for (const std::string& copy : tied) tensors_.emplace(copy, tensors_.at(kSharedTensor));
    tensors_[kSharedTensor] = tensors_.at(kDecoderTensor);
    settings_.model.encoder_embedding = !are_equal(kEncoderTensor, kDecoderTensor);
    settings_.whole.tied_embeddings =
        settings_.whole.tied_embeddings && are_equal(kOutputTensor, kDecoderTensor);
    if (config.scales_output)
      output_scale_ = 1 / std::sqrt(static_cast<float>(settings_.model.d_model));
  }

  void list_t5(const ModelConfig& config) {
    find_t5_ends(config);
    for_each_t5_matrix(executed_architecture(settings_, vocabulary_), config.family != "t5",
                       [&](FolderMatrix m) { enlist(std::move(m)); });
    check_rest(
        [](const std::string& name) { return std::ranges::count(kSpareT5Tensors, name) > 0; });
  }

  void list_decoder(const ReleasedConfig& config) {
    bool& tied = settings_.whole.tied_embeddings;
    if (tied && tensors_.contains(kOutputTensor)) {
      tensors_.emplace(kEmbeddingTensor, tensors_.at(kOutputTensor));
      tied = are_equal(kOutputTensor, kEmbeddingTensor);
    }
    const Architecture model = executed_architecture(settings_, vocabulary_);
    const TensorNames other = config.names.in_memory();
    bf16_ = true;
    for_each_decoder_matrix(
        model,
        tensors_.contains(other.stacked_tensor(model.block_of(true, 0))) ? other : config.names,
        [&](FolderMatrix m) { enlist(std::move(m)); });
    check_rest([&](const std::string& name) {
      return name == kOutputTensor || tensors_.at(name).size() == 0 ||
             is_spare_decoder_tensor(name, model.depth(), config.prediction_layers);
    });
  }

  void enlist(FolderMatrix m) {
    for (const auto& [name, shape, first, count] : m.parts) {
      const auto found = tensors_.find(name);
      if (found == tensors_.end())
        refuse("{}: lacks the tensor \"{}\", which its config.json calls for", name_, name);
      const Array& tensor = found->second;
      const bool quantised = tensor.holds_integers() || tensor.kind == Array::Kind::other;
      if (tensor.shape != shape || quantised) {
        refuse("{}: is {}, but config.json calls for floats of shape [{}]{}", tensor.origin(),
               tensor.outline(), fmt::join(shape, ", "),
               quantised ? "; quantised weights do not run here" : "");
      }
      bf16_ = bf16_ && (tensor.kind == Array::Kind::bfloat || m.group.starts_with("router"));
      used_.insert(name);
    }
    std::tuple key(m.group, m.layer, m.expert);
    matrices_.emplace(std::move(key), std::move(m));
  }

  void check_rest(const std::function<bool(const std::string&)>& is_spare) const {
    for (const auto& [name, tensor] : tensors_) {
      if (!used_.contains(name) && !is_spare(name))
        refuse("{}: has no place in the model that config.json describes", tensor.origin());
    }
  }

  std::map<std::string, Array> tensors_;
  std::set<std::string> used_;
  std::map<std::tuple<std::string, std::int32_t, std::int32_t>, FolderMatrix> matrices_;
  float output_scale_ = 1;
};

void take_t5_marks(const ModelConfig& config, const std::string& origin, Settings& s) {
  for (const auto& [key, id] : {std::pair("decoder_start_token_id", config.start_token),
                                std::pair("eos_token_id", config.end_token)}) {
    if (id >= s.whole.vocabulary)
      refuse(R"({}: its "{}" is {}, not below its "vocab_size", {})", origin, key, id,
             s.whole.vocabulary);
  }
  s.model.start_token = static_cast<std::int32_t>(config.start_token);
  s.model.end_token = static_cast<std::int32_t>(config.end_token);
  s.batch.sequence_length = kT5Length;
}

}  // namespace

Settings settings_of(const ReleasedConfig& config, const std::string& origin) {
  Settings s;
  for (const Node& node : config.settings) find_setting(node.key, node.where).codec.read(node, s);
  s.execute.d_model = s.model.d_model;
  s.execute.d_ff = s.model.d_ff;
  if (s.model.dense_d_ff == 0) s.model.dense_d_ff = s.model.d_ff;
  if (config.is_t5()) take_t5_marks(config, origin, s);
  const AttentionShape attention = attention_of(s.model, s.model.d_model);
  if (const auto fault = attention_fault(attention))
    refuse("{}: gives {} = {}{}", origin, fault->key, value_of(s, fault->key), fault->reason);
  const GateRule& gate = s.routing.gate;
  if (s.model.experts % gate.expert_groups != 0 || gate.groups_kept > gate.expert_groups)
    refuse(R"({}: its "n_group" must divide its experts, and be at least its "topk_group")",
           origin);
  if (const auto eligible = s.model.experts / gate.expert_groups * gate.groups_kept;
      gate.top_k > eligible)
    refuse(R"({}: its "num_experts_per_tok" is more than the {} to choose from)", origin,
           counted(eligible, "expert"));

  // What a run derives, so that these settings can be stored with a subset.
  s.devices = s.placement.ep_size = s.whole.layout.micro_batches = 1;
  const Architecture model = executed_architecture(s, 0);
  s.whole.moe_layers = model.moe_layers();
  s.whole.dense_layers = model.dense_layers();
  s.whole.dense_d_ff = s.model.dense_d_ff;
  s.whole.attention_layers = model.attention_layers();
  s.whole.attention_width =
      static_cast<std::int32_t>(std::min<double>(kMaxWidth, attention.width()));
  return s;
}

std::shared_ptr<const ModelFile> open_model_folder(const std::filesystem::path& folder) {
  return std::make_shared<ModelFolder>(folder);
}

}  // namespace switchyard
