#pragma once

#include "families/model_config.h"
#include "released/decoder_tensors.h"

namespace switchyard {

/// The config.json of a model whose weights are to run.
struct ReleasedConfig : ModelConfig {
  // Of a decoder-only model.
  TensorNames names = {};
  std::int64_t prediction_layers = 0;  ///< for multi-token prediction, after the others

  [[nodiscard]] bool is_t5() const { return family == "t5" || family == "switch_transformers"; }
};

/// Its settings say all of its arithmetic. Refuses by key what would be computed otherwise here.
[[nodiscard]] ReleasedConfig parse_released_config(std::string_view text,
                                                   const std::string& origin);

}  // namespace switchyard
