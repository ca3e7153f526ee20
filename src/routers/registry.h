#pragma once

// From names to a router's parts. A name is only ever looked up here: nothing is loaded by it.

#include <array>

#include "routers/gate_rule.h"

namespace switchyard {

inline constexpr std::array kBuiltInRules = {kTopK, "expert-choice", "top-p", "hash", "sinkhorn"};
inline constexpr std::array kOtherBuiltInParts = {"none", "locality", "sample", "quantile",
                                                  "entropy"};

/// By name: those that this program was given through `add_router`.
[[nodiscard]] std::map<std::string, RouterPart>& added_routers();
/// Of a router or of one of its settings.
[[nodiscard]] bool is_plain_name(std::string_view name);
[[nodiscard]] bool is_built_in(const std::string& rule);

/// In the order in which they run, with the rule's settings. Plain top-k has none. One that this
/// program lacks is refused only when it is to choose.
[[nodiscard]] std::vector<RouterPart> parts_for(const GateRule& gate);
/// Whether tokens may have other numbers of choices than top_k.
[[nodiscard]] bool is_ragged(const GateRule& gate);
/// Whether a token's choice is known to depend on the other tokens of its device.
[[nodiscard]] bool compares_tokens(const GateRule& gate);

}  // namespace switchyard
