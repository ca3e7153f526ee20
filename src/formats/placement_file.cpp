#include "formats/placement_file.h"

#include <fmt/format.h>

#include <map>

#include "formats/json.h"

namespace switchyard {
namespace {

constexpr const char* kExample = R"({"devices": 2, "phy2log": [[0, 1, 2, 3]]})";

std::string rows_of(const std::vector<SlotTable>& layers, std::int32_t devices) {
  std::vector<std::string> rows;
  for (const SlotTable& table : layers) {
    std::vector<std::int32_t> slots(std::size_t(devices) * table.slots());
    std::ranges::transform(std::span(table.experts).first(slots.size()), slots.begin(),
                           index<ExpertId>);
    rows.push_back(fmt::format("  [{}]", fmt::join(slots, ", ")));
  }
  return fmt::format("[\n{}\n]", joined(rows, ",\n"));
}

SlotTable read_layer(const nlohmann::json& slots, std::int32_t devices, std::int32_t experts,
                     const std::string& where) {
  if (!slots.is_array()) {
    refuse("{} is not a list; phy2log has a list for each layer, as in {}", where, kExample);
  }
  if (slots.empty() || slots.size() % devices != 0) {
    refuse("{} has {}, which {} cannot share equally; mark empty slots with -1", where,
           counted(std::ssize(slots), "slot"), counted(devices, "device"));
  }
  SlotTable table{devices, {}};
  for (const nlohmann::json& slot : slots) {
    if (!is_whole(slot, -1, experts - 1)) {
      refuse(
          "{}[{}] is {}; with model.experts = {} it must be from 0 to {}, or -1 for an empty slot",
          where, table.experts.size(), slot.is_primitive() ? slot.dump() : "not a number", experts,
          experts - 1);
    }
    table.experts.push_back(ExpertId{slot.get<std::int32_t>()});
  }
  return table;
}

std::vector<std::int64_t> read_layer_numbers(const nlohmann::json& root, const char* key,
                                             std::int64_t layers, const std::string& origin) {
  std::vector<std::int64_t> numbers;
  const auto* const listed = member(root, std::array{key});
  if (listed == nullptr) return numbers;
  for (const nlohmann::json& layer : *listed) {
    if (!is_whole(layer, numbers.empty() ? 0 : double(numbers.back()) + 1, double(layers) - 1))
      refuse("{}: \"{}\" must number lists of phy2log, from 0 and in order", origin, key);
    numbers.push_back(layer.get<std::int64_t>());
  }
  return numbers;
}

/// Returns how many there were.
std::int64_t fill_empty_slots(SlotTable& table, const std::string& origin) {
  const std::int64_t empty = std::ranges::count(table.experts, ExpertId::none);
  std::map<ExpertId, std::int64_t> copies;
  for (const ExpertId expert : table.experts) ++copies[expert];
  for (std::int32_t device = 0; device < table.devices; ++device) {
    const std::span own(&table.experts[std::size_t(device) * table.slots()], table.slots());
    if (std::ranges::count(own, ExpertId::none) == 0) continue;
    const auto sole = std::ranges::find_if(own, [&](ExpertId expert) {
      return expert != ExpertId::none && std::ranges::count(own, expert) == copies[expert];
    });
    if (sole == own.end()) {
      refuse(
          "{}: has an empty slot, which SGLang cannot load; `switchyard place --fill` "
          "leaves none",
          origin);
    }
    std::ranges::replace(own, ExpertId::none, ExpertId(*sole));
  }
  return empty;
}

}  // namespace

PlacementFile parse_placement(std::string_view text, const std::string& origin,
                              std::int32_t experts) {
  const nlohmann::json root = parse_json(text, origin, "is not JSON");
  if (!root.contains("devices") || !is_whole(root["devices"], 1, 1 << 30)) {
    refuse("{}: \"devices\" must be given, as a positive whole number, as in {}", origin, kExample);
  }
  if (!root.contains("phy2log") || !root["phy2log"].is_array() || root["phy2log"].empty()) {
    refuse("{}: \"phy2log\" must be given, with a list for each layer, as in {}", origin, kExample);
  }
  std::vector<SlotTable> layers;
  for (const nlohmann::json& slots : root["phy2log"]) {
    layers.push_back(read_layer(slots, root["devices"].get<std::int32_t>(), experts,
                                fmt::format("{}: phy2log[{}]", origin, layers.size())));
  }
  const nlohmann::json* const group = member(root, std::array{"group_size"});
  const std::int32_t devices = layers.front().devices;
  if (group != nullptr && (!is_whole(*group, 1, devices) || devices % group->get<int>() != 0))
    refuse("{}: \"group_size\" must divide its {}", origin, counted(devices, "device"));
  PlacementFile file{std::move(layers), group != nullptr ? group->get<std::int32_t>() : 0};
  file.dense_layers = read_layer_numbers(root, "dense_layers", std::ssize(file.layers), origin);
  file.unlisted_layers = read_layer_numbers(root, "unlisted_layers", 1 << 20, origin);
  if (const auto* const replica = member(root, std::array{"replica"})) {
    if (*replica != "even" && *replica != "near" && *replica != "solver" && *replica != "sglang" &&
        *replica != "sglang-first")
      refuse(R"({}: "replica" must be "even", "near", "solver", "sglang" or "sglang-first")",
             origin);
    file.replica = *replica;
  }
  return file;
}

std::string to_phy2log(const PlacementFile& placement) {
  const SlotTable& first = placement.layers.front();
  // Up to one device an expert, a reader takes all of them as a group without being told.
  const bool evident =
      placement.ep_size == 0 || (placement.ep_size == first.devices &&
                                 first.devices <= index(std::ranges::max(first.experts)) + 1);
  std::string more = evident ? "" : fmt::format("\"group_size\": {}, ", placement.ep_size);
  if (placement.replica != "even") more += fmt::format(R"("replica": "{}", )", placement.replica);
  if (!placement.unlisted_layers.empty())
    more += fmt::format("\"unlisted_layers\": [{}], ", fmt::join(placement.unlisted_layers, ", "));
  if (!placement.dense_layers.empty())
    more += fmt::format("\"dense_layers\": [{}], ", fmt::join(placement.dense_layers, ", "));
  return fmt::format("{{\"devices\": {}, {}\"phy2log\": {}}}\n", first.devices, more,
                     rows_of(placement.layers, first.devices));
}

SglangMap to_sglang(PlacementFile placement, const std::string& origin,
                    std::span<const std::int64_t> dense_layers) {
  if (!dense_layers.empty() && !placement.dense_layers.empty())
    refuse("{}: has lists for its dense layers already; leave out --dense-layers", origin);
  if (dense_layers.empty()) dense_layers = placement.unlisted_layers;
  // Nothing is routed in a dense layer, so any valid list will do.
  for (const std::int64_t layer : dense_layers) {
    if (layer > std::ssize(placement.layers))
      refuse("{}: has too few layers for layer {} to be a dense one among them", origin, layer);
    placement.layers.insert(placement.layers.begin() + layer, SlotTable(placement.layers.front()));
  }
  const std::int32_t devices =
      placement.ep_size > 0 ? placement.ep_size : placement.layers[0].devices;
  const std::int32_t width = std::ranges::max(placement.layers, {}, &SlotTable::slots).slots();
  SglangMap map{"", devices};
  for (SlotTable& table : placement.layers) {
    table = table.widened(width);
    table.experts.resize(std::size_t(devices) * width);
    table.devices = devices;
    map.filled += fill_empty_slots(table, origin);
  }
  const std::vector<ExpertId>& slots = placement.layers[0].experts;
  map.redundant = std::ssize(slots) - index(std::ranges::max(slots)) - 1;
  map.json =
      fmt::format("{{\"physical_to_logical_map\": {}}}\n", rows_of(placement.layers, devices));
  return map;
}

}  // namespace switchyard
