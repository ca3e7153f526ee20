#pragma once

#include <cstdint>
#include <fstream>
#include <span>
#include <string>
#include <vector>

#include "store/file.h"

namespace switchyard {

/// One document of a corpus.
struct Document {
  std::int64_t start = 0;  ///< its first token
  std::int64_t length = 0;
  std::int32_t domain = 0;
  bool held_out = false;
  std::int64_t input = 0;  ///< in a pair, the first so many tokens; the rest are its target
};

/// Tokenised text, by document and domain.
class Corpus {
 public:
  explicit Corpus(const Input& input);

  [[nodiscard]] std::span<const Document> documents() const { return documents_; }
  [[nodiscard]] const std::string& name() const { return file_.name(); }
  [[nodiscard]] const std::vector<std::string>& domains() const { return domains_; }
  [[nodiscard]] std::int32_t vocabulary() const { return vocabulary_; }
  /// If so, every document is one.
  [[nodiscard]] bool has_pairs() const {
    return !documents_.empty() && documents_.front().input > 0;
  }
  [[nodiscard]] std::int64_t longest_target() const;
  /// The bytes of its file.
  [[nodiscard]] std::string tokenizer() const { return file_.read_bytes("tokenizer"); }
  [[nodiscard]] std::vector<std::int32_t> tokens(std::int64_t first, std::int64_t count) const;

 private:
  File file_;
  std::vector<std::string> domains_;
  std::int32_t vocabulary_;
  std::vector<Document> documents_;
};

/// Collects documents on disk, so that a corpus may be larger than memory.
class CorpusWriter {
 public:
  explicit CorpusWriter(const std::filesystem::path& path);

  void add(std::span<const std::int32_t> tokens, std::int32_t domain, bool held_out,
           std::int64_t input);
  [[nodiscard]] std::span<const Document> documents() const { return documents_; }

  void finish(const std::vector<std::string>& domains, const std::string& tokenizer,
              std::int64_t vocabulary, bool replace);

 private:
  StagedFile spool_name_;
  std::fstream spool_;
  std::vector<Document> documents_;
  std::int64_t tokens_ = 0;
};

}  // namespace switchyard
