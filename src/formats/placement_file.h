#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "placement/placement.h"

namespace switchyard {

inline constexpr std::int64_t kPlacementLimit = 256 << 20;

/// {"devices": D, "phy2log": [[expert of slot 0, …], …]}
struct PlacementFile {
  std::vector<SlotTable> layers;
  std::int32_t ep_size = 0;                     ///< 0 if it does not say
  std::vector<std::int64_t> dense_layers = {};  ///< lists that stand for layers without experts
  std::string replica = "even";                 ///< the `placement.replica` that it was made for
  std::vector<std::int64_t> unlisted_layers =
      {};  ///< the model's dense ones, where they have no lists
};

/// `origin` names the file in messages.
[[nodiscard]] PlacementFile parse_placement(std::string_view text, const std::string& origin,
                                            std::int32_t experts);
[[nodiscard]] std::string to_phy2log(const PlacementFile& placement);

struct SglangMap {
  std::string json;
  std::int64_t devices = 0, redundant = 0;  ///< slots beyond one for each expert
  std::int64_t filled = 0;                  ///< slots that were empty
};
/// One group, for SGLang's --init-expert-location, with a list added for each of `dense_layers`,
/// or else of its `unlisted_layers`.
/// An empty slot gets a second copy of an expert that only its device has, so no load moves.
[[nodiscard]] SglangMap to_sglang(PlacementFile placement, const std::string& origin,
                                  std::span<const std::int64_t> dense_layers);

}  // namespace switchyard
