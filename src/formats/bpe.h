#pragma once

#include <array>
#include <unordered_map>

#include "formats/json_section.h"

namespace switchyard {

inline constexpr std::int32_t kMostTokenId = (1 << 24) - 1;

/// The "model" of a tokenizer.json: byte-pair encoding of one word at a time.
class Bpe {
 public:
  explicit Bpe(const JsonSection& model);

  [[nodiscard]] const std::unordered_map<std::string, std::int32_t>& pieces() const { return ids_; }
  /// Adds the word's ids.
  void encode(const std::string& word, std::vector<std::int32_t>& out) const;

 private:
  struct Merge {
    std::int32_t rank, result;
  };

  static std::uint64_t pair_of(std::int32_t left, std::int32_t right) {
    return std::uint64_t(left) << 32 | std::uint32_t(right);
  }
  /// −1 if it has none.
  [[nodiscard]] std::int32_t id_of(const std::string& piece) const;
  void read_merges(const JsonSection& merges);
  [[nodiscard]] std::vector<std::int32_t> spell(std::string_view word) const;

  std::unordered_map<std::string, std::int32_t> ids_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::array<std::int32_t, 256>
      byte_ids_{};  ///< of <0x00> and so on, for a character that it lacks
  std::int32_t unknown_ = -1;
  bool fuses_unknown_, takes_whole_words_;
};

}  // namespace switchyard
