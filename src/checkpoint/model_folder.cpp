// Reads a Hugging Face folder of T5 or Switch Transformers.

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "checkpoint/folder_checksums.h"
#include "checkpoint/model_file.h"
#include "core/error.h"
#include "core/files.h"
#include "core/interrupt.h"
#include "core/ledger.h"
#include "families/model_config.h"
#include "families/t5_tensors.h"
#include "formats/tensor_folder.h"
#include "formats/tokenizer.h"

namespace switchyard {
namespace {

/// Copies of the embedding, and a bias that the first T5 files have and never use.
const std::array<std::string, 4> kSpareTensors = {
    kEncoderTensor, kDecoderTensor, kOutputTensor,
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"};

class ModelFolder final : public ModelFile {
 public:
  explicit ModelFolder(const std::filesystem::path& folder) : ModelFile(folder.string()) {
    const std::string origin = config_file(folder).string();
    const ModelConfig config = parse_model_config(read_file(origin, kConfigLimit), origin);
    if (config.family != "t5" && config.family != "switch_transformers") {
      refuse(
          "{}: its model_type is \"{}\", but only the weights of \"t5\" and "
          "\"switch_transformers\" run here; record another model's routing with switchyard.record",
          origin, config.family);
    }
    if (!config.unsupported.empty()) refuse("{}: cannot be run: {}", origin, config.unsupported);
    take_settings(config);
    for (const auto& [key, id] : {std::pair("decoder_start_token_id", config.start_token),
                                  std::pair("eos_token_id", config.end_token)}) {
      if (id >= vocabulary_)
        refuse(R"({}: its "{}" is {}, not below its "vocab_size", {})", origin, key, id,
               vocabulary_);
    }
    tensors_ = read_tensor_folder(folder);
    find_ends(config);
    list_matrices(config.family != "t5");
    const std::filesystem::path tokenizer = folder / kTokenizerFile;
    if (!exists(tokenizer))
      refuse("{}: has no {}; copy it from the model that this came from", name_, kTokenizerFile);
    check_folder_checksums(folder);
    tokenizer_ = read_file(tokenizer, kTokenizerLimit);
    if (const auto pieces = Tokenizer(tokenizer_, tokenizer).vocabulary(); pieces > vocabulary_) {
      refuse("{}: has {}, more than the \"vocab_size\" of its config, {}", tokenizer.string(),
             counted(pieces, "piece"), with_commas(vocabulary_));
    }
  }

  [[nodiscard]] bool has_group(std::string_view /*group*/) const override { return false; }

  [[nodiscard]] std::vector<float> matrix(std::string_view group, std::string_view /*dataset*/,
                                          std::int32_t layer, std::int32_t expert,
                                          std::int64_t /*size*/) const override {
    check_interrupt();
    const T5Matrix& m = matrices_.at({std::string(group), layer, expert});
    std::vector<float> out(m.size());
    for (std::size_t i = 0; i < m.names.size(); ++i) {
      const Array& tensor = tensors_.at(m.names[i]);
      const std::vector<float> values = tensor.floats();
      pin_input(tensor.file);
      if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); }))
        refuse("{}: has values that are not finite", tensor.origin());
      m.insert(i, values, out);
    }
    if (group == "unembedding") {
      for (float& value : out) value *= output_scale_;
    }
    return out;
  }

 private:
  void take_settings(const ModelConfig& config) {
    Settings& s = settings_;
    for (const Node& node : config.settings) find_setting(node.key, node.where).codec.read(node, s);
    s.execute.d_model = s.model.d_model;
    s.execute.d_ff = s.model.dense_d_ff = s.model.d_ff;
    s.model.start_token = static_cast<std::int32_t>(config.start_token);
    s.model.end_token = static_cast<std::int32_t>(config.end_token);
    s.batch.sequence_length = kT5Length;
    // What a run derives, so that these settings can be stored with a subset.
    s.devices = s.placement.ep_size = s.whole.layout.micro_batches = 1;
    const Architecture model = executed_architecture(s, 0);
    s.whole.moe_layers = model.moe_layers();
    s.whole.dense_layers = model.dense_layers();
    s.whole.dense_d_ff = s.model.d_ff;
    s.whole.attention_layers = model.attention_layers();
    s.whole.attention_width = static_cast<std::int32_t>(
        std::min<double>(kMaxWidth, attention_of(s.model, model.d_model).width()));
    vocabulary_ = s.whole.vocabulary;
    notes_ = config.notes;
  }

  [[nodiscard]] bool are_equal(const char* a, const char* b) const {
    const Array& first = tensors_.at(a);
    const Array& second = tensors_.at(b);
    if (first.file == second.file && first.name == second.name) return true;
    return first.kind != Array::Kind::other && second.kind != Array::Kind::other &&
           first.floats() == second.floats();
  }

  /// Of the tensors that transformers ties, a file may have any one, or several that differ. A
  /// projection that is the embedding but not scaled, or scaled but not the embedding, is read as a
  /// matrix of its own.
  void find_ends(const ModelConfig& config) {
    const auto tied = std::span(kSpareTensors).first(config.ties_output ? 3 : 2);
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

  void check_tensor(const std::string& name, const std::vector<std::int64_t>& shape) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end())
      refuse("{}: lacks the tensor \"{}\", which its config.json calls for", name_, name);
    const Array& tensor = found->second;
    if (tensor.shape != shape || tensor.holds_integers() || tensor.kind == Array::Kind::other) {
      refuse("{}: is {}, but config.json calls for floats of shape [{}]", tensor.origin(),
             tensor.outline(), fmt::join(shape, ", "));
    }
  }

  void list_matrices(bool as_switch) {
    std::set<std::string> known(kSpareTensors.begin(), kSpareTensors.end());
    for_each_t5_matrix(executed_architecture(settings_, vocabulary_), as_switch,
                       [&](const T5Matrix& m) {
                         for (const std::string& name : m.names) check_tensor(name, m.shape);
                         known.insert(m.names.begin(), m.names.end());
                         matrices_.emplace(std::tuple(m.group, m.layer, m.expert), m);
                       });
    for (const auto& [name, tensor] : tensors_) {
      if (!known.contains(name))
        refuse("{}: has no place in the model that config.json describes", tensor.origin());
    }
  }

  std::map<std::string, Array> tensors_;
  std::map<std::tuple<std::string, std::int32_t, std::int32_t>, T5Matrix> matrices_;
  float output_scale_ = 1;
};

}  // namespace

std::shared_ptr<const ModelFile> open_model_folder(const std::filesystem::path& folder) {
  return std::make_shared<ModelFolder>(folder);
}

}  // namespace switchyard
