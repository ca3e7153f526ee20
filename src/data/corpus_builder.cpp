#include "data/corpus_builder.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"
#include "core/ledger.h"
#include "core/random.h"
#include "core/text.h"
#include "core/units.h"
#include "formats/documents.h"
#include "formats/hub_name.h"
#include "formats/tokenizer.h"
#include "store/corpus.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

constexpr double kSampleBytes = 4 << 20;  // of text that the tokenizer learns from
constexpr std::size_t kLineBytes = 1024;
constexpr std::size_t kBatchBytes = 4 << 20;

std::uint64_t hash_of(std::string_view text) { return hash(std::as_bytes(std::span(text))); }

/// Counts the text of one pass over all domains.
class TextPass {
 public:
  TextPass(const StageProgress& progress, std::string stage, double total)
      : progress_(progress), stage_(std::move(stage)), total_(static_cast<std::int64_t>(total)) {
    progress_(stage_, 0, total_);
  }

  void add(std::string_view text) {
    done_ += std::ssize(text);
    progress_(
        total_ > 0 ? stage_ : fmt::format("{}, {} so far", stage_, format_bytes(double(done_))),
        done_, total_);
  }

 private:
  const StageProgress& progress_;
  std::string stage_;
  std::int64_t total_, done_ = 0;
};

/// A corpus has only pairs, or none.
struct TextKind {
  std::optional<bool> pairs;

  void expect(DocumentText document, const fs::path& file) {
    if (std::exchange(pairs, document.input > 0) == (document.input == 0)) {
      refuse(
          "{}: pairs of an input and a target cannot share a corpus with plain text; make one of "
          "each",
          file.string());
    }
  }
};

/// Which of a domain's text is held out: the documents with the lowest hashes, so that copies of a
/// document fall on the same side. A domain that is one document gives up its end instead.
class HeldOutSplit {
 public:
  HeldOutSplit(const Domain& domain, double share, TextKind& kind, TextPass& pass)
      : domain_(&domain), share_(share) {
    std::vector<std::uint64_t> hashes;
    for (const auto& file : domain.files) {
      read_documents(file, [&](DocumentText document) {
        const std::string_view text = document.text;
        kind.expect(document, file);
        hashes.push_back(hash_of(text));
        bytes_ += static_cast<double>(text.size());
        pass.add(text);
      });
    }
    if (hashes.empty()) refuse("the domain \"{}\" has no text; its files are empty", domain.name);
    std::ranges::sort(hashes);
    hashes.erase(std::unique(hashes.begin(), hashes.end()), hashes.end());
    if (hashes.size() == 1 && kind.pairs == true)
      refuse("the domain \"{}\" has only one pair, and so none to hold out", domain.name);
    if (hashes.size() == 1) return;
    const auto held = std::llround(share * static_cast<double>(hashes.size()));
    first_kept_ = hashes[std::clamp<std::int64_t>(held, 1, std::ssize(hashes) - 1)];
  }

  [[nodiscard]] double bytes() const { return bytes_; }

  /// Calls visit(document, held_out) for each document.
  template <class Visit>
  void read(const Visit& visit) const {
    for (const auto& file : domain_->files) {
      read_documents(file, [&](DocumentText document) {
        const std::string_view text = document.text;
        if (first_kept_) return visit(document, hash_of(text) < *first_kept_);
        const auto limit =
            static_cast<std::size_t>((1 - share_) * static_cast<double>(text.size()));
        const std::size_t cut = natural_cut(text, std::min(limit, text.size() - 1));
        if (cut == 0)
          refuse("the domain \"{}\" has too little text to hold any out", domain_->name);
        visit(DocumentText{text.substr(0, cut)}, false);
        visit(DocumentText{text.substr(cut)}, true);
      });
      pin_input(file);
    }
  }

 private:
  const Domain* domain_;
  double share_;
  double bytes_ = 0;
  std::optional<std::uint64_t> first_kept_;
};

/// Learns from an equal amount of each domain, and from nothing that is held out.
std::string learn_tokenizer(std::span<const HeldOutSplit> splits, std::int32_t vocabulary,
                            double bytes, const StageProgress& progress) {
  TextPass pass(progress, "sampling the text", bytes);
  std::vector<std::string> lines;
  RandomStream stream(0, Purpose::tokenizer_sample);
  for (const HeldOutSplit& split : splits) {
    const double chance = kSampleBytes / static_cast<double>(splits.size()) / split.bytes();
    split.read([&](DocumentText document, bool held_out) {
      std::string_view text = document.text;
      pass.add(text);
      while (!held_out && !text.empty()) {
        const std::size_t length = natural_cut(text, kLineBytes);
        if (stream.uniform() < chance) lines.emplace_back(text.substr(0, length));
        text.remove_prefix(length);
      }
    });
  }
  // SentencePiece reports nothing while it learns.
  auto learning =
      std::async(std::launch::async, [&] { return train_tokenizer(lines, vocabulary); });
  while (learning.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready)
    progress("learning the tokenizer", 0, 0);
  return learning.get();
}

/// Of the tokens that a tokenizer puts around every text, only those before the input stay. `input`
/// turns from bytes into tokens.
std::vector<std::int32_t> encode_pair(const Tokenizer& tokenizer, std::string_view text,
                                      std::int64_t& input) {
  const auto after = static_cast<std::int64_t>(tokenizer.appended());
  const std::int64_t before = std::ssize(tokenizer.encode("")) - after;
  std::vector<std::int32_t> tokens = tokenizer.encode(text.substr(0, input));
  const std::vector<std::int32_t> target = tokenizer.encode(text.substr(input));
  input = std::ssize(tokens) - after;
  if (input < 1 || std::ssize(target) <= before + after)
    refuse("the pair \"{}\" has an input or a target without any token", abridged(text, 60));
  tokens.resize(input);
  tokens.insert(tokens.end(), target.begin() + before, target.end() - after);
  return tokens;
}

void encode_domain(const HeldOutSplit& split, std::int32_t domain, const Tokenizer& tokenizer,
                   const kernels::Threads& threads, CorpusWriter& writer, TextPass& pass) {
  struct Pending {
    std::string text;
    bool held_out;
    std::int64_t input;  ///< in bytes, and then in tokens
    std::vector<std::int32_t> tokens = {};
  };
  std::vector<Pending> batch;
  std::size_t bytes = 0;
  const auto flush = [&] {
    threads.for_each(std::ssize(batch), [&](std::int64_t i, int /*worker*/) {
      Pending& own = batch[i];
      own.tokens =
          own.input == 0 ? tokenizer.encode(own.text) : encode_pair(tokenizer, own.text, own.input);
    });
    for (const Pending& document : batch) {
      writer.add(document.tokens, domain, document.held_out, document.input);
      pass.add(document.text);
    }
    batch.clear();
    bytes = 0;
  };
  split.read([&](DocumentText document, bool held_out) {
    batch.push_back({std::string(document.text), held_out, std::int64_t(document.input)});
    bytes += document.text.size();
    if (bytes > kBatchBytes) flush();
  });
  flush();
}

/// "notes.jsonl.gz" and "notes/" are both "notes".
std::string name_after(const fs::path& path) {
  fs::path name = fs::absolute(path).lexically_normal();
  if (!name.has_filename()) name = name.parent_path();
  if (fs::is_directory(path)) return name.filename().string();
  return (name.extension() == ".gz" ? name.stem() : name).stem().string();
}

}  // namespace

std::vector<Domain> domains_of(const std::vector<std::string>& operands, const fs::path& output) {
  std::vector<Domain> domains;
  for (const std::string& operand : operands) {
    const std::size_t equals = fs::exists(operand) ? std::string::npos : operand.find('=');
    const fs::path path = operand.substr(equals + 1);
    const std::string name =
        equals == std::string::npos ? name_after(path) : operand.substr(0, equals);
    if (name.empty())
      refuse("\"{}\" names no domain; write DOMAIN=PATH, or the path alone", operand);
    auto domain = std::ranges::find(domains, name, &Domain::name);
    if (domain == domains.end()) domain = domains.insert(domain, {name, {}});
    const std::vector<fs::path> files = text_files(path);
    if (files.empty()) refuse("{}: holds no files", path.string());
    for (const fs::path& file : files) {
      if (fs::is_directory(path) && fs::exists(output) && fs::equivalent(file, output) &&
          is_hdf5(file))
        continue;
      protect_input(file);
      domain->files.push_back(file);
    }
  }
  return domains;
}

CorpusReport build_corpus(const CorpusRequest& request, const kernels::Threads& threads,
                          const StageProgress& progress) {
  check_output(request.output, request.replace);
  std::string model;
  std::unique_ptr<const Tokenizer> tokenizer;
  if (request.tokenizer) {
    refuse_hub_name(*request.tokenizer);
    const fs::path path =
        is_directory(*request.tokenizer) ? tokenizer_in(*request.tokenizer) : *request.tokenizer;
    const bool inside = is_regular_file(path) && is_hdf5(path);
    model = inside ? File({path}, "a corpus or a checkpoint").read_bytes("tokenizer")
                   : read_file(path, kTokenizerLimit);
    tokenizer = read_tokenizer(model, path.string());
  }
  std::vector<HeldOutSplit> splits;
  std::vector<std::string> names;
  double bytes = 0;
  TextKind kind;
  TextPass reading(progress, "reading the text", 0);
  for (const Domain& domain : request.domains) {
    bytes += splits.emplace_back(domain, request.held_out, kind, reading).bytes();
    names.push_back(domain.name);
  }
  if (!tokenizer) {
    model = learn_tokenizer(splits, request.vocabulary, bytes, progress);
    tokenizer = read_tokenizer(model, "the new tokenizer");
  }

  TextPass encoding(progress, "tokenizing the text", bytes);
  CorpusWriter writer(request.output);
  for (std::int32_t domain = 0; domain < std::ssize(splits); ++domain) {
    encode_domain(splits[domain], domain, *tokenizer, threads, writer, encoding);
  }
  writer.finish(names, model, tokenizer->vocabulary(), request.replace);

  CorpusReport report{tokenizer->vocabulary(), std::vector<DomainCounts>(names.size()),
                      kind.pairs == true};
  for (const Document& document : writer.documents()) {
    DomainCounts& counts = report.domains[document.domain];
    counts.documents += 1;
    counts.tokens += document.length;
    counts.held_out_documents += document.held_out ? 1 : 0;
    counts.held_out_tokens += document.held_out ? document.length : 0;
  }
  return report;
}

}  // namespace switchyard
