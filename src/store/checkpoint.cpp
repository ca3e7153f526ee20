#include "store/checkpoint.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "store/seal.h"

namespace switchyard {
namespace {

constexpr const char* kCheckpointFormat = "switchyard-checkpoint";
constexpr std::int64_t kCheckpointVersion = 2;

Schema checkpoint_schema(std::span<const CheckpointGroup> groups, std::int64_t tokenizer_bytes,
                         std::int64_t origin_bytes) {
  Schema schema{{{"byte", tokenizer_bytes, "position in the file", {}, {}, true}},
                {{"tokenizer",
                  Type::byte,
                  {"byte"},
                  "1",
                  "a SentencePiece model file, or a tokenizer.json"}}};
  if (origin_bytes > 0) {
    schema.axes.push_back({"origin_byte", origin_bytes, "position in the text", {}, {}, true});
    schema.datasets.push_back(
        {"origin",
         Type::byte,
         {"origin_byte"},
         "1",
         "JSON: the config and other small files of the Hugging Face folder that it came from"});
  }
  for (const CheckpointGroup& group : groups) {
    const std::string in = group.name + '/';
    schema.axes.insert(
        schema.axes.end(),
        {{in + "layer", group.layers, "among the layers that have this matrix"},
         {in + "expert", group.experts, "routed expert, or 0"},
         {in + "input", group.inputs, "row", group.input_labels, {}, group.input_labels.empty()},
         {in + "output", group.outputs, "column", {}, {}, true}});
    const auto add = [&](const CheckpointGroup::State& state, const char* description) {
      std::vector axes = {in + "layer", in + "expert"};
      if (state.rows == group.inputs) axes.push_back(in + "input");
      if (state.columns == group.outputs) axes.push_back(in + "output");
      schema.datasets.push_back(
          {in + std::string(state.name), Type::float32, axes, "1", description});
    };
    add({"value", group.inputs, group.outputs}, "the model's");
    for (const auto& state : group.states) add(state, "the optimiser's");
  }
  return schema;
}

Attributes as_checkpoint(Attributes attributes) {
  attributes["format"] = kCheckpointFormat;
  attributes["format_version"] = kCheckpointVersion;
  return attributes;
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
}

}  // namespace

Checkpoint::Checkpoint(const Input& input) : File(input, "a switchyard checkpoint") {
  expect_format(kCheckpointFormat, kCheckpointVersion,
                "a run with mode = \"train\" writes one beside its result, as NAME.ckpt");
  step_ = integer("step").value_or(-1);
  const std::int64_t vocabulary = integer("vocabulary").value_or(0);
  if (step_ < 0 || vocabulary < 1 || vocabulary != shape("embedding/input").at(0)) {
    refuse("{}: is damaged: its step or vocabulary is missing or wrong", name());
  }
  vocabulary_ = static_cast<std::int32_t>(vocabulary);
  if (lacks_seal()) note_lost_seal(name());
}

std::vector<float> Checkpoint::matrix(std::string_view group, std::string_view dataset,
                                      std::int64_t layer, std::int64_t expert,
                                      std::int64_t size) const {
  const std::string path = fmt::format("{}/{}", group, dataset);
  if (!has_group(group) || !has(path)) refuse("{}: is damaged: it lacks {}", name(), path);
  const Slab box = slab(path, {layer, expert});
  if (box.size() != size) {
    refuse("{}: is damaged: a matrix of {} has {} values, not {}", name(), path, box.size(), size);
  }
  std::vector<float> values = read<float>(path, box);
  if (!all_finite(values))
    refuse("{}: is damaged: {} has values that are not finite", name(), path);
  return values;
}

CheckpointWriter::CheckpointWriter(const std::filesystem::path& path,
                                   std::span<const CheckpointGroup> groups, Attributes attributes,
                                   const std::string& tokenizer, const std::string& origin)
    : staged_(path),
      file_(staged_, checkpoint_schema(groups, std::ssize(tokenizer), std::ssize(origin)),
            as_checkpoint(std::move(attributes)), File::Layout::unfilled) {
  file_.write<char>("tokenizer", {}, tokenizer);
  if (!origin.empty()) file_.write<char>("origin", {}, origin);
  for (const CheckpointGroup& group : groups)
    unwritten_ += group.layers * group.experts * (1 + std::ssize(group.states));
}

void CheckpointWriter::write(std::string_view group, std::string_view dataset, std::int64_t layer,
                             std::int64_t expert, std::span<const float> values) {
  const std::string path = fmt::format("{}/{}", group, dataset);
  if (!all_finite(values)) diverge("{} of layer {} is no longer finite", path, layer);
  file_.write<float>(path, {layer, expert}, values);
  --unwritten_;
}

void CheckpointWriter::commit(bool replace) {
  if (unwritten_ != 0)
    fail("{}: a matrix was left out; this is a fault in switchyard", file_.name());
  file_.close();
  staged_.sync();
  staged_.commit(replace);
}

std::filesystem::path checkpoint_beside(const std::filesystem::path& result) {
  std::filesystem::path path = result;
  return result.extension() == ".h5" ? path.replace_extension(".ckpt") : path += ".ckpt";
}

}  // namespace switchyard
