#pragma once

#include "formats/tokenizer.h"

namespace switchyard {

/// A tokenizer.json of the tokenizers library, whose model is BPE. Refuses by key a step that it
/// does not have.
[[nodiscard]] std::unique_ptr<const Tokenizer> read_tokenizer_json(std::string_view text,
                                                                   const std::string& origin);

}  // namespace switchyard
