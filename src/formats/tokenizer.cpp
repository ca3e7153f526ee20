#include "formats/tokenizer.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include "core/error.h"
#include "core/interrupt.h"
#include "formats/text_file.h"
#include "formats/tokenizer_json.h"

namespace switchyard {
namespace {

class Lines final : public sentencepiece::SentenceIterator {
 public:
  explicit Lines(std::span<const std::string> lines) : left_(lines) {}
  [[nodiscard]] bool done() const override { return left_.empty(); }
  void Next() override { left_ = left_.subspan(1); }
  [[nodiscard]] const std::string& value() const override { return left_.front(); }
  [[nodiscard]] sentencepiece::util::Status status() const override { return {}; }

 private:
  std::span<const std::string> left_;
};

class SentencePiece final : public Tokenizer {
 public:
  SentencePiece(std::string_view model, const std::string& origin) {
    if (!processor_.LoadFromSerializedProto(model).ok())
      refuse("{}: is not a SentencePiece model, such as T5's spiece.model, nor a tokenizer.json",
             origin);
  }

  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text) const override {
    // SentencePiece takes about a hundred bytes for each that it is given at once.
    std::vector<std::int32_t> tokens;
    for (std::vector<int> part; !text.empty();) {
      check_interrupt();
      const std::size_t length = natural_cut(text, 1 << 16);
      if (const auto status = processor_.Encode(text.substr(0, length), &part); !status.ok()) {
        fail("SentencePiece could not encode a document: {}", status.error_message());
      }
      tokens.insert(tokens.end(), part.begin(), part.end());
      text.remove_prefix(length);
    }
    return tokens;
  }

  [[nodiscard]] std::string decode(std::span<const std::int32_t> tokens) const override {
    // SentencePiece may strip a space from the start of a text, so the unknown token goes first.
    const auto text_of = [&](const std::vector<int>& ids) {
      std::string text;
      if (const auto status = processor_.Decode(ids, &text); !status.ok()) {
        fail("SentencePiece could not decode some tokens: {}", status.error_message());
      }
      return text;
    };
    std::vector<int> ids{processor_.unk_id()};
    const std::size_t skipped = text_of(ids).size();
    ids.insert(ids.end(), tokens.begin(), tokens.end());
    return text_of(ids).substr(skipped);
  }

  [[nodiscard]] Specials specials() const override {
    return {processor_.unk_id(), processor_.pad_id(), processor_.bos_id(), processor_.eos_id()};
  }

  [[nodiscard]] std::int32_t vocabulary() const override { return processor_.GetPieceSize(); }

 private:
  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace

std::size_t natural_cut(std::string_view text, std::size_t limit) {
  if (text.size() <= limit) return text.size();
  for (const char border : {'\n', ' '}) {
    const std::size_t at = text.substr(0, limit + 1).rfind(border);
    if (at != std::string_view::npos && at > limit / 2) return at;
  }
  while (limit > 0 && (text[limit] & 0xC0) == 0x80) --limit;
  return limit;
}

std::unique_ptr<const Tokenizer> read_tokenizer(std::string_view bytes, const std::string& origin) {
  if (opens_json(bytes)) return read_tokenizer_json(bytes, origin);
  return std::make_unique<SentencePiece>(bytes, origin);
}

const char* tokenizer_file_name(std::string_view bytes) {
  return opens_json(bytes) ? kTokenizerJsonFile : kSentencePieceFile;
}

std::filesystem::path tokenizer_in(const std::filesystem::path& folder) {
  for (const char* name : {kSentencePieceFile, kTokenizerJsonFile}) {
    if (exists(folder / name)) return folder / name;
  }
  refuse("{}: has no {} and no {}; copy it from the model that this came from", folder.string(),
         kTokenizerJsonFile, kSentencePieceFile);
}

std::string train_tokenizer(std::span<const std::string> lines, std::int32_t vocabulary) {
  const std::unordered_map<std::string, std::string> options = {
      {"model_type", "bpe"},
      {"vocab_size", std::to_string(vocabulary)},
      {"hard_vocab_limit", "false"},
      // Spelling rare characters as bytes takes 256 pieces, too many for a small vocabulary.
      {"byte_fallback", vocabulary >= 512 ? "true" : "false"},
      {"normalization_rule_name", "identity"},
      {"remove_extra_whitespaces", "false"},
      {"add_dummy_prefix", "false"},
      {"allow_whitespace_only_pieces", "true"},
      {"user_defined_symbols", "\"\n\",\"\t\""},
      {"num_threads", "1"},
      {"minloglevel", "2"}};
  Lines iterator(lines);
  std::string model;
  if (const auto status = sentencepiece::SentencePieceTrainer::Train(options, &iterator, &model);
      !status.ok()) {
    if (std::string_view(status.error_message()).find("required_chars") != std::string_view::npos) {
      refuse("--vocabulary {} is too small for the different characters in this text; raise it",
             vocabulary);
    }
    refuse("no tokenizer can be learnt from this text; give more, or use --tokenizer ({})",
           status.error_message());
  }
  return model;
}

}  // namespace switchyard
