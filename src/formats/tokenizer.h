#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace switchyard {

inline constexpr std::int64_t kTokenizerLimit = 256 << 20;
/// In a Hugging Face model folder. Where there are both, as in T5's, the first counts.
inline constexpr const char* kSentencePieceFile = "spiece.model";
inline constexpr const char* kTokenizerJsonFile = "tokenizer.json";

/// Between text and ids. Several threads may use one at once.
class Tokenizer {
 public:
  /// −1 for one that it does not name.
  struct Specials {
    std::int32_t unknown = -1, pad = -1, begin = -1, end = -1;
  };

  Tokenizer() = default;
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  virtual ~Tokenizer() = default;

  /// With the tokens that a tokenizer.json puts around every text.
  [[nodiscard]] virtual std::vector<std::int32_t> encode(std::string_view text) const = 0;
  /// How many of those follow the text.
  [[nodiscard]] virtual std::size_t appended() const { return 0; }
  /// As the continuation of some text: a first space is kept. Special tokens give no text.
  [[nodiscard]] virtual std::string decode(std::span<const std::int32_t> tokens) const = 0;
  [[nodiscard]] virtual std::int32_t vocabulary() const = 0;
  [[nodiscard]] virtual Specials specials() const = 0;
};

/// From the bytes of a SentencePiece model or of a tokenizer.json. `origin` names it in messages.
[[nodiscard]] std::unique_ptr<const Tokenizer> read_tokenizer(std::string_view bytes,
                                                              const std::string& origin);
/// What a model's folder calls a tokenizer with these bytes.
[[nodiscard]] const char* tokenizer_file_name(std::string_view bytes);
/// Refuses a model's folder that has none.
[[nodiscard]] std::filesystem::path tokenizer_in(const std::filesystem::path& folder);

/// A SentencePiece model of at most `vocabulary` byte-pair pieces, which keep spaces and line ends
/// as they are.
[[nodiscard]] std::string train_tokenizer(std::span<const std::string> lines,
                                          std::int32_t vocabulary);

/// The length of a first part of `text` of at most `limit` bytes, which ends before a line end or
/// a space if there is one, and never inside a character.
[[nodiscard]] std::size_t natural_cut(std::string_view text, std::size_t limit);

}  // namespace switchyard
