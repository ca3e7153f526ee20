#pragma once

// What a tokenizer.json does to a text before its model sees it. The names are those of the
// tokenizers library.

#include <array>
#include <functional>

#include "formats/json_section.h"

namespace switchyard {

using Normalizer = std::function<std::string(std::string)>;
[[nodiscard]] Normalizer read_normalizer(const JsonSection& section);

/// Adds a text's words. `at_start`: nothing came before it, not even an added token.
using PreTokenizer =
    std::function<void(std::string text, bool at_start, std::vector<std::string>& words)>;
[[nodiscard]] PreTokenizer read_pre_tokenizer(const JsonSection& section);

/// The printable character that stands for each byte in a byte-level vocabulary.
[[nodiscard]] const std::array<std::string, 256>& byte_alphabet();

}  // namespace switchyard
