#pragma once

// vLLM and SGLang keep a row of zeros for each layer that has no experts.

#include "captures/recording.h"

namespace switchyard {

enum class LayerHolds : std::uint8_t {
  nothing,
  expert_zero,  ///< zeros of Top-1, which may be every token's choice
  routing
};

/// The layers that go into the trace; none if the file has no routing.
[[nodiscard]] std::vector<std::int64_t> layers_to_keep(std::span<const LayerHolds> holds,
                                                       std::int64_t tokens,
                                                       const TraceRequest& request,
                                                       const std::string& origin,
                                                       std::vector<std::string>& notes);

}  // namespace switchyard
