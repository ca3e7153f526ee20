#include "captures/dense_layers.h"

#include <fmt/format.h>

#include <algorithm>

#include "captures/survey.h"
#include "core/error.h"
#include "core/text.h"

namespace switchyard {
namespace {

/// By layer of the file, whether the flags or the config give it experts; empty if they do not say.
std::vector<bool> said_to_have_experts(std::span<const LayerHolds> holds,
                                       const TraceRequest& request, const std::string& origin) {
  const std::int64_t depth = std::ssize(holds);
  std::vector<bool> all(depth, true);
  if (request.dense_layers) {
    for (const std::int64_t layer : *request.dense_layers) {
      if (layer >= depth)
        refuse("{}: has only {}, fewer than --dense-layers names", origin, counted(depth, "layer"));
      all[layer] = false;
    }
    return all;
  }
  if (request.layers == depth) return all;
  if (std::ssize(request.has_experts) != depth) return {};
  for (std::int64_t layer = 0; layer < depth; ++layer) {
    if (request.has_experts[layer] || holds[layer] != LayerHolds::routing) continue;
    // A capture may have the MoE layers first, and its zeros after them.
    const auto first = holds.first(std::min(request.layers, depth));
    if (std::ranges::count(first, LayerHolds::routing) == request.layers &&
        std::ranges::count(holds, LayerHolds::routing) == request.layers) {
      std::fill(all.begin() + request.layers, all.end(), false);
      return all;
    }
    refuse(
        "{}: layer {} has routing, but no experts by the config; check --config, or name the "
        "file's own with --dense-layers",
        origin, layer);
  }
  return request.has_experts;
}

}  // namespace

std::vector<std::int64_t> layers_to_keep(std::span<const LayerHolds> holds, std::int64_t tokens,
                                         const TraceRequest& request, const std::string& origin,
                                         std::vector<std::string>& notes) {
  const std::vector<bool> said = said_to_have_experts(holds, request, origin);
  const bool by_chance = tokens < kShortestRun || request.label.experts == 1;
  if (std::ranges::count(holds, LayerHolds::routing) == 0 && !by_chance && !request.dense_layers)
    return {};

  std::vector<std::int64_t> kept, dense, blank, unsure, collapsed;
  for (std::int64_t layer = 0; layer < std::ssize(holds); ++layer) {
    if (!said.empty() && !said[layer]) {
      dense.push_back(layer);
    } else if (holds[layer] == LayerHolds::nothing) {
      blank.push_back(layer);
    } else if (holds[layer] == LayerHolds::expert_zero && said.empty() && !by_chance) {
      unsure.push_back(layer);
    } else {
      kept.push_back(layer);
      if (holds[layer] == LayerHolds::expert_zero && request.label.experts != 1)
        collapsed.push_back(layer);
    }
  }
  const auto note = [&](const std::vector<std::int64_t>& layers, std::string_view what,
                        std::string_view advice) {
    if (!layers.empty())
      notes.push_back(fmt::format("{}: the layers {}{}", what, fmt::join(layers, ", "), advice));
  };
  note(dense, request.dense_layers ? "left out as dense" : "left out as dense, by the config", "");
  note(blank,
       said.empty() ? "left out as dense, since they hold only zeros or padding"
                    : "left out, since they hold only zeros or padding, though they are not dense",
       "");
  note(unsure, "left out as dense, since they hold only zeros",
       "; if every token there chose expert 0, add --dense-layers none");
  note(collapsed, "kept, though every token has expert 0, as where nothing was captured",
       "; --dense-layers LIST leaves layers out");
  return kept;
}

}  // namespace switchyard
