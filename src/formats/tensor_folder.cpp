#include "formats/tensor_folder.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "core/blocks.h"
#include "core/files.h"
#include "core/interrupt.h"
#include "formats/json.h"
#include "formats/text_file.h"
#include "kernels/scalar.h"
#include "store/output.h"

namespace switchyard {
namespace {

constexpr const char* kWholeFile = "model.safetensors";
constexpr const char* kShardIndex = "model.safetensors.index.json";

using Tensors = std::map<std::string, Array>;

Tensors tensors_in(const std::filesystem::path& file) {
  Tensors tensors;
  for (const Array& array : read_arrays(file)) tensors.emplace(array.name, array);
  return tensors;
}

Tensors read_shards(const std::filesystem::path& folder) {
  const std::string origin = (folder / kShardIndex).string();
  const nlohmann::json index = parse_json(read_text(origin, kLongLineLimit), origin, "is not JSON");
  const nlohmann::json* const files = member(index, std::array{"weight_map"});
  if (files == nullptr || !files->is_object())
    refuse("{}: has no \"weight_map\" from tensors to files", origin);
  std::map<std::string, Tensors> shards;
  Tensors tensors;
  for (const auto& item : files->items()) {
    const std::string file = item.value().is_string() ? item.value().get<std::string>() : "";
    if (file.find('/') != std::string::npos || !is_regular_file(folder / file)) {
      refuse(
          "{}: puts the tensor \"{}\" in \"{}\", which is no file of that folder; if a download "
          "was cut short, run it again",
          origin, item.key(), file);
    }
    if (!shards.contains(file)) shards[file] = tensors_in(folder / file);
    if (!tensors.insert(shards[file].extract(item.key())).inserted) {
      refuse("{}: lacks the tensor \"{}\", which {} puts there", (folder / file).string(),
             item.key(), kShardIndex);
    }
  }
  return tensors;
}

void write_safetensors(const std::filesystem::path& path, std::span<const PlannedTensor> tensors) {
  static_assert(std::endian::native == std::endian::little);
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  std::int64_t offset = 0;
  for (const PlannedTensor& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype == kernels::Dtype::bf16 ? "BF16" : "F32"},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = header.dump();
  const std::int64_t size = divide_up(std::ssize(text), 8) * 8;
  text.resize(size, ' ');
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&size), sizeof size) << text;
  for (const PlannedTensor& tensor : tensors) {
    check_interrupt();
    const std::vector<float> values = tensor.values();
    std::vector<std::uint16_t> halves;
    if (tensor.dtype == kernels::Dtype::bf16) {
      halves.reserve(values.size());
      for (const float value : values) halves.push_back(kernels::to_bf16(value));
    }
    const void* const bytes =
        halves.empty() ? static_cast<const void*>(values.data()) : halves.data();
    file.write(static_cast<const char*>(bytes), tensor.bytes());
  }
  file.close();
  if (!file) fail("{} could not be written: {}", path.filename().string(), std::strerror(errno));
}

}  // namespace

std::int64_t PlannedTensor::bytes() const {
  return std::reduce(shape.begin(), shape.end(), size_of(dtype), std::multiplies());
}

Tensors read_tensor_folder(const std::filesystem::path& folder) {
  if (exists(folder / kWholeFile)) return tensors_in(folder / kWholeFile);
  if (exists(folder / kShardIndex)) return read_shards(folder);
  refuse(
      "{}: has neither {} nor {}; if a download was cut short, run it again. If its weights are in "
      ".bin files, load them in transformers and "
      "call save_pretrained",
      folder.string(), kWholeFile, kShardIndex);
}

std::int64_t write_tensor_folder(const std::filesystem::path& folder,
                                 std::span<const PlannedTensor> tensors, double shard_bytes) {
  std::vector<std::span<const PlannedTensor>> shards;
  std::int64_t total = 0;
  for (std::int64_t used = 0; const PlannedTensor& tensor : tensors) {
    if (shards.empty() || static_cast<double>(used + tensor.bytes()) > shard_bytes) {
      shards.emplace_back(&tensor, 0);
      used = 0;
    }
    shards.back() = {shards.back().data(), shards.back().size() + 1};
    used += tensor.bytes();
    total += tensor.bytes();
  }
  if (shards.size() == 1) {
    write_safetensors(folder / kWholeFile, tensors);
    return 1;
  }
  nlohmann::json index = {{"metadata", {{"total_size", total}}}};
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_safetensors(folder / file, shards[i]);
    for (const PlannedTensor& tensor : shards[i]) index["weight_map"][tensor.name] = file;
  }
  write_text(folder / kShardIndex, index.dump(2) + '\n', false);
  return std::ssize(shards);
}

}  // namespace switchyard
