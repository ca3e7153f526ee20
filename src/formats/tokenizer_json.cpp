#include "formats/tokenizer_json.h"

#include <bitset>
#include <charconv>
#include <set>

#include "core/interrupt.h"
#include "formats/bpe.h"
#include "formats/pre_tokenizer.h"
#include "formats/unicode.h"

namespace switchyard {
namespace {

/// Tokens that are found in a text before it is cut into words: the leftmost, and of those the
/// longest.
class AddedTokens {
 public:
  struct Token {
    std::int32_t id;
    bool takes_space_before, takes_space_after;
  };

  void add(const std::string& text, Token token) {
    if (text.empty()) return;
    tokens_.emplace(text, token);
    lengths_.insert(text.size());
    first_bytes_.set(text.front() & 0xFF);
  }

  /// Adds their ids to `ids`, and calls between(stretch, whether it is the text's start) for the
  /// rest.
  template <class Between>
  void split(std::string_view text, std::vector<std::int32_t>& ids, const Between& between) const {
    std::size_t done = 0;
    const auto pass_on = [&](std::size_t end) {
      if (end > done) between(text.substr(done, end - done), done == 0);
    };
    for (std::size_t at = 0; at < text.size();) {
      const auto found = longest_at(text.substr(at));
      if (found == tokens_.end()) {
        ++at;
        continue;
      }
      const Token& token = found->second;
      const bool strips = token.takes_space_before && at > done;
      pass_on(strips ? done + without_trailing_space(text.substr(done, at - done)).size() : at);
      ids.push_back(token.id);
      // As in the library, the search goes on inside the space that a token takes.
      done = at += found->first.size();
      if (token.takes_space_after)
        done = text.size() - without_leading_space(text.substr(at)).size();
    }
    pass_on(text.size());
  }

 private:
  using Tokens = std::map<std::string, Token, std::less<>>;

  [[nodiscard]] Tokens::const_iterator longest_at(std::string_view text) const {
    if (!first_bytes_[text.front() & 0xFF]) return tokens_.end();
    for (const std::size_t length : lengths_) {
      if (const auto found = tokens_.find(text.substr(0, length)); found != tokens_.end())
        return found;
    }
    return tokens_.end();
  }

  Tokens tokens_;
  std::set<std::size_t, std::greater<>> lengths_;
  std::bitset<256> first_bytes_;
};

/// The piece itself if it has a character that stands for no byte.
std::string bytes_of_piece(const std::string& piece) {
  static const auto bytes = [] {
    std::unordered_map<std::int32_t, char> all;
    for (int byte = 0; byte < 256; ++byte)
      all[first_character(byte_alphabet()[byte]).code] = static_cast<char>(byte);
    return all;
  }();
  std::string out;
  for (std::string_view rest = piece; !rest.empty();
       rest.remove_prefix(first_character(rest).bytes)) {
    const auto found = bytes.find(first_character(rest).code);
    if (found == bytes.end()) return piece;
    out += found->second;
  }
  return out;
}

/// As in SentencePiece, "▁" is a space and "<0x0A>" a byte.
std::string text_of_piece(std::string piece) {
  constexpr std::string_view kSpace = "▁";
  if (unsigned byte = 0; piece.size() == 6 && piece.starts_with("<0x") && piece.ends_with('>') &&
                         std::from_chars(&piece[3], &piece[5], byte, 16).ptr == &piece[5])
    return {static_cast<char>(byte)};
  for (std::size_t at = 0; (at = piece.find(kSpace, at)) != std::string::npos;)
    piece.replace(at, kSpace.size(), " ");
  return piece;
}

class JsonTokenizer final : public Tokenizer {
 public:
  explicit JsonTokenizer(const JsonSection& file)
      : origin_(file.where()),
        model_(file["model"]),
        normalize_(read_normalizer(file["normalizer"])),
        pre_tokenize_(read_pre_tokenizer(file["pre_tokenizer"])),
        byte_level_(file["pre_tokenizer"].value().dump().find("\"ByteLevel\"") !=
                    std::string::npos) {
    for (const auto& [piece, id] : model_.pieces()) name(id, piece);
    if (!file["added_tokens"].is_null()) {
      for (const JsonSection& token : file["added_tokens"].items()) read_added_token(token);
    }
    read_post_processor(file["post_processor"]);
  }

  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text) const override {
    for (std::size_t at = 0; at < text.size(); at += first_character(text.substr(at)).bytes) {
      if (first_character(text.substr(at)).code < 0)
        refuse("{}: takes UTF-8, which byte {} of this text is not", origin_, at);
    }
    std::vector<std::int32_t> ids = before_;
    raw_.split(text, ids, [&](std::string_view raw, bool first) {
      normalized_.split(normalize_(std::string(raw)), ids,
                        [&](std::string_view part, bool first_part) {
                          std::vector<std::string> words;
                          pre_tokenize_(std::string(part), first && first_part, words);
                          for (const std::string& word : words) {
                            check_interrupt();
                            model_.encode(word, ids);
                          }
                        });
    });
    ids.insert(ids.end(), after_.begin(), after_.end());
    return ids;
  }

  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens) const override {
    std::string bytes;
    for (const std::int32_t id : tokens) {
      const auto piece = pieces_.find(id);
      if (piece == pieces_.end()) continue;
      bytes += byte_level_ ? bytes_of_piece(piece->second) : text_of_piece(piece->second);
    }
    return as_valid_utf8(bytes);
  }

  [[nodiscard]] std::size_t appended() const override { return after_.size(); }
  [[nodiscard]] std::int32_t vocabulary() const override { return vocabulary_; }
  [[nodiscard]] Specials specials() const override { return {}; }

 private:
  void name(std::int32_t id, const std::string& piece) {
    pieces_[id] = piece;
    vocabulary_ = std::max(vocabulary_, id + 1);
  }

  void read_added_token(const JsonSection& entry) {
    entry["single_word"].expect(!entry["single_word"].flag(false), "false");
    const AddedTokens::Token token{entry["id"].whole(0, kMostTokenId), entry["lstrip"].flag(false),
                                   entry["rstrip"].flag(false)};
    const std::string& text = entry["content"].text();
    const bool special = entry["special"].flag(false);
    name(token.id, special ? "" : text);
    if (entry["normalized"].flag(!special)) return normalized_.add(normalize_(text), token);
    raw_.add(text, token);
  }

  void read_post_processor(const JsonSection& step) {
    if (step.is_null() || step["type"].text() == "ByteLevel") return;
    if (step["type"].text() == "Sequence") {
      for (const JsonSection& inner : step["processors"].items()) read_post_processor(inner);
      return;
    }
    if (step["type"].text() != "TemplateProcessing")
      step["type"].refuse_text("ByteLevel and TemplateProcessing");
    std::vector<std::int32_t> before;
    int texts = 0;
    for (const JsonSection& part : step["single"].items()) {
      if (!part["Sequence"].is_null()) {
        ++texts;
        continue;
      }
      for (const JsonSection& id :
           step["special_tokens"][part["SpecialToken"]["id"].text()]["ids"].items())
        (texts == 0 ? before : after_).push_back(id.whole(0, vocabulary_ - 1));
    }
    step["single"].expect(texts == 1, "a list that has the text once");
    before_.insert(before_.begin(), before.begin(), before.end());
  }

  std::string origin_;
  Bpe model_;
  Normalizer normalize_;
  PreTokenizer pre_tokenize_;
  bool byte_level_;
  AddedTokens raw_, normalized_;              ///< found before the text is normalised, and after
  std::vector<std::int32_t> before_, after_;  ///< around every text
  std::unordered_map<std::int32_t, std::string> pieces_;  ///< empty for a special token
  std::int32_t vocabulary_ = 0;
};

}  // namespace

std::unique_ptr<const Tokenizer> read_tokenizer_json(std::string_view text,
                                                     const std::string& origin) {
  const nlohmann::json file =
      parse_json(text, origin, "is neither a tokenizer.json nor a SentencePiece model");
  return std::make_unique<JsonTokenizer>(JsonSection(file, origin));
}

}  // namespace switchyard
