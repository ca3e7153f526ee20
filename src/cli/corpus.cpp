#include <algorithm>

#include "cli/options.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "core/text.h"
#include "data/corpus_builder.h"
#include "formats/documents.h"
#include "render/table.h"
#include "run/job.h"

namespace switchyard::cli {
namespace {

namespace fs = std::filesystem;

Usage corpus_usage() {
  return {
      "corpus",
      "[DOMAIN=]PATH... -o CORPUS.h5 [--vocabulary N | --tokenizer SPIECE.model] [OPTIONS]",
      "Turns UTF-8 text into a corpus for batch.corpus. A path is a text file (one document), "
      "JSON\n"
      "Lines with a \"text\" field (a document a line), either gzipped, or a folder of those. A\n"
      "domain is named after its path unless you name it; paths may share a domain.",
      {{"output,o", "FILE", "the corpus"},
       {"vocabulary", "N", "learn a tokenizer of at most N pieces (default 4096)"},
       {"tokenizer", "FILE",
        "use this SentencePiece model, or that of a corpus, a checkpoint or a model folder"},
       {"held-out", "SHARE",
        "of each domain's documents, kept for validation: to 0.5, and never none (default 0.05)"},
       {"threads", "N", "threads (default: all cores)"},
       {"force", "", "replace the output if it exists"}},
      "  switchyard corpus manual=docs code=src -o corpus.h5 --vocabulary 1024\n"
      "  switchyard corpus web=c4-train.00000-of-01024.json.gz -o c4.h5 --tokenizer spiece.model"};
}

/// "notes.jsonl.gz" and "notes/" are both "notes".
std::string name_after(const fs::path& path) {
  fs::path name = fs::absolute(path).lexically_normal();
  if (!name.has_filename()) name = name.parent_path();
  if (fs::is_directory(path)) return name.filename().string();
  return (name.extension() == ".gz" ? name.stem() : name).stem().string();
}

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
      if (fs::exists(output) && fs::equivalent(file, output)) {
        if (fs::is_directory(path)) continue;
        refuse("{} is both an input and the output; name another with -o", file.string());
      }
      domain->files.push_back(file);
    }
  }
  return domains;
}

}  // namespace

int corpus(Arguments arguments) {
  const Options options(corpus_usage(), arguments);
  if (options.helped()) return 0;
  options.exclude("vocabulary", "tokenizer");
  const auto& operands = options.operands(1, arguments.size());
  if (!options.has("output")) refuse("switchyard corpus: name the corpus with -o CORPUS.h5");
  catch_interrupts();

  CorpusRequest request;
  request.output = options.text("output");
  request.domains = domains_of(operands, request.output);
  request.replace = options.has("force");
  request.vocabulary =
      static_cast<std::int32_t>(options.value("vocabulary", "4096").integer(16, 1 << 18));
  request.held_out = options.value("held-out", "0.05").number(0, 0.5);
  if (options.has("tokenizer")) request.tokenizer = options.text("tokenizer");
  Transport alone;
  const Job job(alone, options.threads(), {}, {});
  const CorpusReport report = build_corpus(request, job.threads());

  std::vector<Row> rows = {
      {"domain", "documents", "tokens", "held-out documents", "held-out tokens"}};
  for (std::size_t i = 0; i < report.domains.size(); ++i) {
    const DomainCounts& n = report.domains[i];
    rows.push_back({request.domains[i].name, with_commas(n.documents), with_commas(n.tokens),
                    with_commas(n.held_out_documents), with_commas(n.held_out_tokens)});
  }
  fmt::print("{}: a vocabulary of {}\n{}", printable(request.output.string()),
             counted(report.vocabulary, "piece"), columns(rows, "lr"));
  return 0;
}

}  // namespace switchyard::cli
