#include "store/corpus.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/interrupt.h"

namespace switchyard {
namespace {

constexpr const char* kCorpusFormat = "switchyard-corpus";
constexpr std::int64_t kCorpusVersion = 1;
constexpr const char* kInputLengths = "document_input";

Schema corpus_schema(std::int64_t tokens, std::int64_t documents,
                     const std::vector<std::string>& domains, std::int64_t tokenizer_bytes) {
  return {{{"token", tokens, "position in the corpus", {}, {}, true},
           {"document", documents, "document", {}, {}, true},
           {"domain", std::ssize(domains), "the domain's name", domains},
           {"byte", tokenizer_bytes, "position in the file", {}, {}, true}},
          {{"tokens", Type::int32, {"token"}, "1", "token ids, document after document"},
           {"document_start", Type::int64, {"document"}, "tokens", "position of its first token"},
           {"document_domain", Type::int32, {"document"}, "1", "its place on the domain axis"},
           {"document_held_out", Type::int32, {"document"}, "1", "1 if it is kept for validation"},
           {"domain_tokens", Type::int64, {"domain"}, "tokens", "held-out ones included"},
           {"tokenizer",
            Type::byte,
            {"byte"},
            "1",
            "a SentencePiece model file, or a tokenizer.json"}}};
}

}  // namespace

Corpus::Corpus(const Input& input) : file_(input, "a switchyard corpus") {
  file_.expect_format(kCorpusFormat, kCorpusVersion, "make one from text with `switchyard corpus`");
  domains_ = file_.labels("domain");
  vocabulary_ = static_cast<std::int32_t>(file_.integer("vocabulary").value_or(0));
  const auto starts = file_.read_at<std::int64_t>("document_start");
  const auto domains = file_.read<std::int32_t>("document_domain", {{0}, {std::ssize(starts)}});
  const auto held_out = file_.read<std::int32_t>("document_held_out", {{0}, {std::ssize(starts)}});
  const std::int64_t total = file_.slab("tokens").size();
  const bool pairs = file_.has(kInputLengths);
  const auto inputs = pairs ? file_.read<std::int64_t>(kInputLengths, {{0}, {std::ssize(starts)}})
                            : std::vector<std::int64_t>(starts.size());
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::int64_t end = i + 1 < starts.size() ? starts[i + 1] : total;
    if (starts[i] < 0 || end < starts[i]) {
      refuse("{}: is damaged: document {} ends before it starts", file_.name(), i);
    }
    if (domains[i] < 0 || domains[i] >= std::ssize(domains_)) {
      refuse("{}: is damaged: document {} is of no domain", file_.name(), i);
    }
    if (pairs && (inputs[i] < 1 || inputs[i] >= end - starts[i]))
      refuse("{}: is damaged: pair {} lacks an input or a target", file_.name(), i);
    documents_.push_back({starts[i], end - starts[i], domains[i], held_out[i] != 0, inputs[i]});
  }
}

std::int64_t Corpus::longest_target() const {
  std::int64_t longest = 0;
  for (const Document& pair : documents_) longest = std::max(longest, pair.length - pair.input);
  return longest;
}

std::vector<std::int32_t> Corpus::tokens(std::int64_t first, std::int64_t count) const {
  auto ids = file_.read<std::int32_t>("tokens", {{first}, {count}});
  for (const std::int32_t id : ids) {
    if (id < 0 || id >= vocabulary_)
      refuse("{}: is damaged: token id {} is not in its vocabulary", name(), id);
  }
  return ids;
}

CorpusWriter::CorpusWriter(const std::filesystem::path& path)
    : spool_name_(path),
      spool_(spool_name_.path(),
             std::ios::binary | std::ios::in | std::ios::out | std::ios::trunc) {}

void CorpusWriter::add(std::span<const std::int32_t> tokens, std::int32_t domain, bool held_out,
                       std::int64_t input) {
  documents_.push_back({tokens_, std::ssize(tokens), domain, held_out, input});
  tokens_ += std::ssize(tokens);
  if (!spool_.write(reinterpret_cast<const char*>(tokens.data()), std::ssize(as_bytes(tokens)))) {
    fail("{}: could not be written: {}", spool_name_.target().string(), std::strerror(errno));
  }
}

void CorpusWriter::finish(const std::vector<std::string>& domains, const std::string& tokenizer,
                          std::int64_t vocabulary, bool replace) {
  StagedFile staged(spool_name_.target());
  Schema schema = corpus_schema(tokens_, std::ssize(documents_), domains, std::ssize(tokenizer));
  const bool pairs = !documents_.empty() && documents_.front().input > 0;
  if (pairs)
    schema.datasets.push_back({kInputLengths,
                               Type::int64,
                               {"document"},
                               "tokens",
                               "of a pair's input; its target follows"});
  File file(
      staged, schema,
      {{"format", kCorpusFormat}, {"format_version", kCorpusVersion}, {"vocabulary", vocabulary}},
      File::Layout::unfilled);
  spool_.seekg(0);
  std::vector<std::int32_t> block;
  for (std::int64_t first = 0; first < tokens_; first += std::ssize(block)) {
    check_interrupt();
    block.resize(std::min<std::int64_t>(1 << 20, tokens_ - first));
    if (!spool_.read(reinterpret_cast<char*>(block.data()),
                     std::ssize(as_bytes(std::span(block))))) {
      fail("{}: could not be written: {}", file.name(), std::strerror(errno));
    }
    file.write<std::int32_t>("tokens", {}, block, first);
  }
  const auto write_column = [&](const char* dataset, auto field) {
    std::vector<std::int64_t> column(documents_.size());
    std::ranges::transform(documents_, column.begin(), field);
    file.write<std::int64_t>(dataset, {}, column);
  };
  write_column("document_start", &Document::start);
  write_column("document_domain", &Document::domain);
  write_column("document_held_out", &Document::held_out);
  if (pairs) write_column(kInputLengths, &Document::input);
  std::vector<std::int64_t> by_domain(domains.size());
  for (const Document& document : documents_) by_domain[document.domain] += document.length;
  file.write<std::int64_t>("domain_tokens", {}, by_domain);
  file.write<char>("tokenizer", {}, tokenizer);
  file.close();
  staged.commit(replace);
}

}  // namespace switchyard
