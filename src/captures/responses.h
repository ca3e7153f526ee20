#pragma once

// The expert ids that vLLM's and SGLang's servers put in their responses.

#include "formats/json.h"

namespace switchyard {

/// SGLang sends bare numbers, so their shape must come from elsewhere. What is not known is 0.
struct IdsShape {
  std::int64_t layers = 0;  ///< dense ones too
  std::int64_t top_k = 0;
};

struct ResponseIds {
  std::vector<Numbers> sequences;  ///< each is [token, layer, choice]
  bool lacks_prompt = false;       ///< it has fewer tokens than the response counts
};

/// Whether a record has routed experts that are encoded, or lie deeper than its top level.
[[nodiscard]] bool is_response(const nlohmann::json& record);
[[nodiscard]] ResponseIds ids_of_response(const nlohmann::json& record, IdsShape shape,
                                          const std::string& where);

}  // namespace switchyard
